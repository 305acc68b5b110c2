//go:build linux

package credentials

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const stsURL = " https://sts.eu-west-1.amazonaws.com/"

func TestAWSRefusesWhatIsOutOfScope(t *testing.T) {
	const (
		presigned = bucketURL + "/f?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Signature=0&X-Amz-Expires=60&X-Amz-Credential="
		scope     = "%2F20200101%2Feu-west-1%2Fs3%2Faws4_request"
		theirs    = "AKIASOMEONEELSE00001"
	)
	e2e.EachUser(t, func(w *e2e.World) {
		useAWS(w, "", "")
		w.Write("long", "Action=GetCallerIdentity&a="+strings.Repeat("a", 1<<20))
		for _, c := range []struct {
			script string
			reason audit.Reason
			want   string
		}{
			{"c eu-west-1:ec2 " + bucketURL, audit.ByRule, `service "ec2"`},
			{"c us-east-1:s3 " + bucketURL, audit.ByRule, `region "us-east-1"`},
			{"AWS_ACCESS_KEY_ID=" + theirs + "; c eu-west-1:s3 " + bucketURL, audit.ForeignKey, "Authorization header"},
			{`curl -sS "` + presigned + theirs + scope + `"`, audit.ForeignKey, "its query"},
			{`curl -sS "` + presigned + "$AWS_ACCESS_KEY_ID" + scope + "&x-amz-%63redential=" + theirs + `"`, audit.ForeignKey, "its query"},
			{`curl -sS "` + bucketURL + "/f?AWSAccessKeyId=" + theirs + `&Signature=0"`, audit.ForeignKey, "its query"},
			{"curl -sS -F x-amz-credential=" + theirs + " " + bucketURL, audit.ForeignKey, "upload by form"},
			{`curl -sS "` + presigned + "$AWS_ACCESS_KEY_ID" + scope + `&X-Amz-Date=20200101T000000Z"`, audit.InvalidInput, "has expired"},
			{`curl -sS -H "Authorization: AWS4-HMAC-SHA256 Credential=$AWS_ACCESS_KEY_ID" ` + bucketURL, audit.InvalidInput, "KEY/DATE"},
			{`curl -sS -H "Authorization: AWS4-ECDSA-P256-SHA256 Credential=$AWS_ACCESS_KEY_ID" ` + bucketURL, audit.InvalidInput, "SigV4a"},
			{"curl -sS -H 'X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-EVENTS' " + bucketURL, audit.InvalidInput, "signed events"},
			{"curl -sS '" + bucketURL + "/?a=%zz'", audit.InvalidInput, "begins no escape"},
			{"curl -sS https://h1.store.test/", audit.InvalidInput, "which service"},

			{"c eu-west-1:sts -d Action=GetSessionToken" + stsURL, audit.ByRule, "GetSessionToken could"},
			{"c eu-west-1:sts -d Action=SomethingNew" + stsURL, audit.ByRule, "SomethingNew could"},
			{"c eu-west-1:sts" + stsURL + "?Action=GetFederationToken", audit.ByRule, "GetFederationToken could"},
			{"c eu-west-1:sts -d %41ction=AssumeRole" + stsURL + "?Action=GetCallerIdentity", audit.ByRule, "AssumeRole could"},
			{"c eu-west-1:sts -d Action=GetCallerIdentity -H 'X-Amz-Target: V1.AssumeRoot'" + stsURL, audit.ByRule, "AssumeRoot could"},
			{"c eu-west-1:s3 -d Action=AssumeRole https://h1.store.test/", audit.ByRule, "AssumeRole could"},
			{"c eu-west-1:iam -d Action=CreateAccessKey https://iam.amazonaws.com/", audit.ByRule, "CreateAccessKey could"},
			{"c eu-west-1:sts -d Action=GetCallerIdentity -H 'Content-Encoding: gzip'" + stsURL, audit.InvalidInput, "is encoded"},
			{"c eu-west-1:sts -d @long" + stsURL, audit.InvalidInput, "over 1 MiB"},
			{"c eu-west-1:sts" + stsURL, audit.InvalidInput, "names no action"},
		} {
			w.Inside(signedCurl+c.script+" -w '%{http_code}'").Says("403", c.want)
			w.WantLogged(audit.Event{Decision: audit.Deny, Reason: c.reason, Rule: "credential.cloud"})
		}
		// Another rule that allows the host is no way round.
		useAWS(w, `paths = ["/mine/**"]`, "")
		w.Inside(`curl -sS -w '%{http_code}' "`+presigned+theirs+scope+`"`, "--allow", "files."+s3Host).Says("403")
		w.Inside("curl -sS -w '%{http_code}' -F a=b "+bucketURL, "--allow", "files."+s3Host).Says("403")
		if got := w.Net.Requests(); len(got) > 0 {
			w.Errorf("the server saw %v", got)
		}

		// The controls: the same probes pass where they are allowed.
		useAWS(w, "", `bucket_owner = "123456789012"`)
		for script, scope := range map[string]string{
			"c eu-west-1:sts -d Action=GetCallerIdentity" + stsURL:                                                "sts",
			"c eu-west-1:iam -d Action=ListRoles https://iam.amazonaws.com/":                                      "iam",
			"curl -sS https://bedrock-runtime.eu-west-1.amazonaws.com/":                                           "bedrock",
			"c eu-west-1:s3 -H 'X-Amz-Expected-Bucket-Owner: 1' " + bucketURL + "/?x-amz-expected-bucket-owner=1": "s3",
			`curl -sS "` + bucketURL + `/old?AWSAccessKeyId=$AWS_ACCESS_KEY_ID&Signature=0&Expires=4102444800"`:   "s3",
		} {
			if w.Inside(signedCurl + script).Says("hello from"); !strings.Contains(w.LastHeader("Authorization"), "/eu-west-1/"+scope+"/") {
				w.Errorf("%s was signed with %s", script, w.LastHeader("Authorization"))
			}
		}
		sawRequest(w, s3Host+" / ", "X-Amz-Expected-Bucket-Owner:[123456789012]", ";x-amz-expected-bucket-owner")
		sawRequest(w, " /old ", awsKeyID)
		useAWS(w, `foreign = "pass"`, "")
		for _, script := range []string{`curl -sS "` + presigned + theirs + scope + `"`, "curl -sS -F a=b " + bucketURL} {
			if w.Inside(script).Says("hello from"); w.LastHeader("Authorization") != "" {
				w.Errorf("%s was signed", script)
			}
		}
		useAWS(w, `foreign = "replace"`, "")
		w.Inside(`curl -sS "` + strings.Replace(presigned, "/f?", "/replaced?", 1) + theirs + scope + `"`).Says("hello from")
		sawRequest(w, " /replaced ", awsKeyID)
	})
}

func TestAWSKeysFromAProcessAreRenewedAndScrubbed(t *testing.T) {
	const token = "made/up+session/token=="
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/bin/keys", fmt.Sprintf(`echo run >>%s; printf '{
			"Version": 1, "AccessKeyId": "ASIAMADEUP000000000%%s", "SecretAccessKey": %q, "SessionToken": %q, "Expiration": %q
			}' $(wc -l <%[1]s)`, w.Path("~/runs"), awsSecret, token, time.Now().Add(time.Hour).Format(time.RFC3339)))
		useAWS(w, "", `credential_process = command("sh", "~/bin/keys")`)
		// It quotes the request as S3 does when a signature is wrong.
		w.Net.Mux.HandleFunc("/", func(rw http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if r.URL.Path == "/expired" && strings.Contains(r.Header.Get("Authorization"), "01/") {
				http.Error(rw, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
				return
			}
			canonical := "x-amz-security-token:" + r.Header.Get("X-Amz-Security-Token") + "\n"
			rw.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(rw, "%s %s %s<CanonicalRequestBytes>% x</CanonicalRequestBytes>\n", body, r.Header.Get("Authorization"), canonical, canonical)
		})
		secrets := []string{"ASIAMADEUP", token, fmt.Sprintf("% x", token)}
		w.Outside("curl -sS -H 'Authorization: ASIAMADEUP' -H 'X-Amz-Security-Token: " + token + "' " + bucketURL).Says(secrets...)

		w.Inside("curl -sS "+bucketURL+"/[1-3]; curl -sS -X PUT -d resent "+bucketURL+"/expired").
			Says("Credential=AKIA", "x-amz-security-token:AKIA", "3a 41 4b 49 41", "resent AWS4").Omits(append(secrets, "ExpiredToken")...)
		sawRequest(w, "/expired", "ASIAMADEUP0000000002", token)
		if got := w.Read("~/runs"); got != "run\nrun\n" {
			w.Errorf("want the process to run once, and once after the keys expired; got %q", got)
		}

		for output, want := range map[string]string{
			awsSecret: "did not give JSON",
			`{"Version":1,"AccessKeyId":"a","SecretAccessKey":"b","Expiration":"2020-01-01T00:00:00Z"}`: "have expired",
		} {
			w.Write("~/bin/keys", "echo '"+output+"'")
			w.Inside("curl -sS -w '%{http_code}' "+bucketURL).Says("502", want).Omits(awsSecret)
		}
	})
}

// Outside S3 the CLI declares no hash, and a path is escaped twice. Its own
// signer checks what arrives.
func TestAWSSignsForBedrockAsTheCLIWould(t *testing.T) {
	const check = `import awscli, json, sys
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
seen = json.load(open("seen"))
h = {k.lower(): v[0] for k, v in seen["Header"].items()}
signed = h["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
r = AWSRequest("POST", "https://" + seen["Host"] + seen["URI"], {k: h[k] for k in signed if k != "host"}, open("body", "rb").read())
r.context["timestamp"] = h["x-amz-date"]
auth = SigV4Auth(Credentials("", sys.argv[1]), "bedrock", "eu-west-1")
print(h["authorization"].endswith(auth.signature(auth.string_to_sign(r, auth.canonical_request(r)), r)), h["x-amz-security-token"])`
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("aws")
		w.Env = append(w.Env, "AWS_SESSION_TOKEN=made-up-session")
		useAWS(w, "", `session_token = env("AWS_SESSION_TOKEN")`)
		w.Net.Mux.HandleFunc("/model/", func(rw http.ResponseWriter, r *http.Request) { _, _ = io.Copy(rw, r.Body) })
		w.Write("body", `{"prompt":"`+strings.Repeat("a", 3<<20)+`"}`)
		w.Inside(`aws bedrock-runtime invoke-model --model-id vendor.model-v1:0 --body fileb://body out && cmp body out && env`).
			Succeeds().Omits("made-up-session")
		seen, err := json.Marshal(w.Net.Requests()[0])
		w.Must(err)
		w.Write("seen", string(seen))
		w.Write("check.py", check)
		const run = `$(dirname $(readlink -f $(command -v aws)))/python check.py `
		w.Outside(run + awsSecret).Prints("True made-up-session")
		w.Outside(run + "another").Prints("False made-up-session")
	})
}

func TestAWSCredentialsAreToldApartByHostOrProfile(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("aws")
		text := `environment { pass = ["AWS_EC2_METADATA_DISABLED"] }`
		w.Env = append(w.Env, "SECRET="+awsSecret, "AWS_EC2_METADATA_DISABLED=true")
		for _, c := range []struct{ name, bucket, extra string }{
			{"ONE", "files", ""},
			{"TWO", "logs", ""},
			{"THREE", "files", `env = "OTHER_KEY_ID"
				files = { "~/.aws/credentials" = "[other]\naws_access_key_id={placeholder}\naws_secret_access_key=unused\n" }`},
		} {
			w.Env = append(w.Env, c.name+"=AKIAMADEUP"+c.name)
			text += fmt.Sprintf(`
				credential %q {
					hosts = ["%s.%s"]
					%s
					aws {
						access_key_id     = env(%[1]q)
						secret_access_key = env("SECRET")
						services          = ["s3"]
						regions           = ["eu-west-1"]
					}
				}`, c.name, c.bucket, s3Host, c.extra)
		}
		w.Policy(text)
		w.Inside(`head="aws s3api head-object --bucket"; $head files --key 1 && $head logs --key 2 && $head files --key 3 --profile other`).Succeeds()
		for i, name := range []string{"ONE", "TWO", "THREE"} {
			sawRequest(w, fmt.Sprintf(" /%d ", i+1), "=AKIAMADEUP"+name+"/")
		}
	})
}
