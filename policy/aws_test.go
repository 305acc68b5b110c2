package policy_test

import (
	"slices"
	"strings"
	"testing"
)

func TestAWSBlock(t *testing.T) {
	const sound = `credential "cloud" {
		hosts = ["files.s3.eu-west-1.amazonaws.com"]
		aws {
			access_key_id     = env("ID")
			secret_access_key = env("SECRET")
			services          = ["s3"]
			regions           = ["eu-west-1", "us-east-1"]
			assume_role {
				arn    = "arn:aws:iam::123456789012:role/agent"
				policy = <<-JSON
					{ "Id": "$${aws:username}", "Statement": [] }
				JSON
			}
		}
	}
`
	p := mustLoad(t, sound)
	const shown = `sends requests signed for s3 in eu-west-1, us-east-1 with the keys env("ID"), env("SECRET") ` +
		`(as arn:aws:iam::123456789012:role/agent, assumed at https://sts.eu-west-1.amazonaws.com)`
	if c := p.Credentials()[0]; !strings.HasPrefix(c.String(), shown) || c.AWS.Role.Policy != `{"Id":"${aws:username}","Statement":[]}` {
		t.Errorf("it is shown as %s, with %+v", c, c.AWS.Role)
	}
	if env := p.Settings().Environment; env.Set["AWS_REGION"] != "eu-west-1" || !slices.Equal(env.Secret, []string{"ID", "SECRET"}) {
		t.Errorf("the environment is %+v", env)
	}
	if env := mustLoad(t, sound+`environment { set = { AWS_REGION = "us-east-1" } }`).Settings().Environment; env.Set["AWS_REGION"] != "us-east-1" {
		t.Errorf("set did not choose the region: %+v", env)
	}
	wantSlipsCaught(t, sound, []slip{
		{`access_key_id `, `# `, "needs both access_key_id"},
		{`access_key_id `, `credential_process `, "gives all the keys"},
		{`services `, `# `, "needs both services and regions"},
		{`["eu-west-1", "us-east-1"]`, `[]`, "needs both services and regions"},
		{`["s3"]`, `["*"]`, "no pattern"},
		{`services`, "credential_calls = [\"sts:*\"]\nservices", "bare names"},
		{`services`, "bucket_owner = \"me\"\nservices", "12 digits"},
		{`arn `, `# `, "needs the role's arn"},
		{`:role/`, `:user/`, "arn is a role's"},
		{`[] }`, `[], }`, "one JSON object"},
		{`arn `, "duration = \"5m\"\narn ", `from "15m"`},
		{`arn `, "session_name = \"my agent\"\narn ", "session_name has"},
		{`arn `, "sts_url = \"https://me:pw@sts.example\"\narn ", "https URL"},
		{`hosts`, "query = \"key\"\nhosts", "places its key itself"},
	})
}
