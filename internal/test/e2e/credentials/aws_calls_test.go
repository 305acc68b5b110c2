//go:build linux

package credentials

import (
	"fmt"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestAWSCallsThatIssueCredentialsNeedToBeNamed(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "ID=made-up-key-id", "SECRET=made-up-secret-key")
	const rules = `credential "cloud" {
		hosts = ["s3.test", "ecr.test", "codeartifact.test"]
		aws {
			access_key_id     = env("ID")
			secret_access_key = env("SECRET")
			services          = ["s3", "ecr", "codeartifact"]
			regions           = ["eu-west-1"]
			%s
		}
	}`
	const calls = `curl -sS 'https://s3.test/bucket?session' https://s3.test/v20180820/accessgrantsinstance/dataaccess
		curl -sS -d '' https://codeartifact.test/v1/authorization-token
		curl -sS -d '{}' -H X-Amz-Target:AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken https://ecr.test/`
	w.Policy(fmt.Sprintf(rules, ""))
	w.Inside(calls).Says("CreateSession could hand over", "GetDataAccess could hand over", "GetAuthorizationToken could hand over")
	if got := w.Net.Requests(); len(got) != 0 {
		t.Fatalf("the origin got %v", got)
	}
	w.Policy(fmt.Sprintf(rules, `credential_calls = ["CreateSession", "GetDataAccess", "GetAuthorizationToken"]`))
	w.Inside(calls).Omits("could hand over")
	if got := w.Net.Requests(); len(got) != 4 {
		t.Errorf("the origin got %v", got)
	}
}
