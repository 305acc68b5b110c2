package broker_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const (
	googleBlock = `credential "g" {
		hosts = ["iam.googleapis.com"]
		google { access_token = env("K") }
	}
	`
	azureBlock = `credential "a" {
		hosts = ["management.azure.com"]
		azure {
			tenant = "t"
			cli    = command("az")
		}
	}
	`
)

// selectCall returns the message with which a request, written as "METHOD HOST/PATH [OVERRIDE]", is refused, or "".
func (f *fixture) selectCall(text string) string {
	words := strings.Fields(text)
	r := httptest.NewRequest(words[0], "https://"+words[1], nil)
	if len(words) > 2 {
		r.Header.Set("X-Http-Method-Override", words[2])
	}
	if _, refused := f.Select(r, f.all, f.all); refused != nil {
		return refused.Message
	}
	return ""
}

func TestCloudCallsThatIssueCredentialsAreRefused(t *testing.T) {
	const account, group = "iam.googleapis.com/v1/projects/p/serviceAccounts/a", "management.azure.com/subscriptions/s/resourceGroups/g/providers/p/n"
	for block, calls := range map[string]map[string]string{
		googleBlock: {
			"GET " + account + "/keys":                                                                 "",
			"DELETE " + account + "/keys/k":                                                            "",
			"POST " + account + ":getIamPolicy":                                                        "",
			"GET storage.googleapis.com/b/signBlob?q=$httpd":                                           "",
			"POST compute.googleapis.com/batch/compute/v1":                                             "",
			"POST " + account + "/keys":                                                                "CreateServiceAccountKey",
			"POST " + account + "/x/..//%4beys;a/":                                                     "CreateServiceAccountKey",
			"GET " + account + "/keys post":                                                            "CreateServiceAccountKey",
			"GET " + account + "/keys?%24httpMethod=POST":                                              "overrides its method",
			"POST " + account + "/keys:upload":                                                         "UploadServiceAccountKey",
			"POST " + account + "%3AsignJwt":                                                           "SignJwt",
			"POST iam.googleapis.com/$rpc/google.iam.admin.v1.IAM/CreateServiceAccountKey":             "CreateServiceAccountKey",
			"POST iamcredentials.googleapis.com/v1/a:generateAccessToken":                              "GenerateAccessToken",
			"POST iamcredentials.mtls.googleapis.com/v1/a:somethingNew":                                "IAMCredentials",
			"POST STS.us.rep.googleapis.com./v1/token":                                                 "ExchangeToken",
			"POST www.googleapis.com/storage/v1/projects/p/hmacKeys":                                   "CreateHmacKey",
			"GET apikeys.googleapis.com/v2/projects/p/locations/global/keys/k/keyString":               "GetKeyString",
			"POST storage.googleapis.com/?Action=CreateAccessKey&UserName=a":                           "CreateHmacKey",
			"POST storage.googleapis.com/":                                                             "CreateHmacKey",
			"GET storage.googleapis.com/b/app:token":                                                   "",
			"POST b.storage.googleapis.com/":                                                           "",
			"POST sqladmin.googleapis.com/google.cloud.sql.v1.SqlSslCertsService/Insert":               "InsertSslCert",
			"POST sqladmin.googleapis.com/google.cloud.sql.v1.SqlInstancesService/CreateEphemeral":     "CreateEphemeral",
			"GET iam.googleapis.com/v1/projects/p/locations/global/oauthClients/c/credentials":         "ListOauthClientCredentials",
			"GET iap.googleapis.com/v1/projects/p/brands/b/identityAwareProxyClients/c":                "GetIdentityAwareProxyClient",
			"GET redis.googleapis.com/v1/projects/p/locations/l/instances/i/authString":                "GetInstanceAuthString",
			"POST aiplatform.googleapis.com/v1/featureViews/v:generateFetchAccessToken":                "generatefetchaccesstoken",
			"POST firestore.googleapis.com/google.firestore.admin.v1.FirestoreAdmin/ResetUserPassword": "resetuserpassword",
			"POST aiplatform.googleapis.com/v1/models/m:countTokens":                                   "",
			"POST bigtableadmin.googleapis.com/v2/tables/t:generateConsistencyToken":                   "",
			"POST iam.googleapis.com/batch":                                                            "batch",
		},
		azureBlock: {
			"GET " + group + "/keys":                                                     "",
			"PUT " + group + "/vaults/my-keys":                                           "",
			"POST " + group + "/restart":                                                 "",
			"POST acme.openai.azure.com/openai/v1/responses/input_tokens":                "",
			"POST " + group + "/listKeys":                                                "listkeys",
			"GET " + group + "/ListKeys/ POST":                                           "listkeys",
			"POST " + group + "/config/appsettings/list":                                 "list",
			"POST " + group + "/regenerateCredential":                                    "regeneratecredential",
			"PUT " + group + "/federatedIdentityCredentials/mine":                        "federatedIdentityCredentials",
			"GET " + group + "/functions/admin/token":                                    "functionsAdmin",
			"GET " + group + "/hostruntime/admin/host/systemkeys/_master":                "functionsAdmin",
			"GET " + group + "/sharedKeys/default":                                       "sharedKey",
			"GET " + group + "/agentRegistrationInformation":                             "agentRegistrationInformation",
			"GET " + group + "/sourcecontrols/web":                                       "",
			"GET acme.blob.core.windows.net/code/functions/admin/a":                      "",
			"POST " + group + "/getVpnProfilePackageUrl":                                 "getvpnprofilepackageurl",
			"POST management.azure.com/batch":                                            "batch",
			"POST graph.microsoft.com/v1.0/$batch":                                       "batch",
			"POST graph.microsoft.com/v1.0/applications/a/microsoft.graph.addPassword()": "addPassword",
			"POST acme.blob.core.windows.net/?restype=service&comp=%55serDelegationKey":  "userDelegationKey",
		},
	} {
		f := newFixture(t, block)
		for call, want := range calls {
			if got := f.selectCall(call); !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("%s: got %q, want %q", call, got, want)
			} else if want != "" && !strings.Contains(want, " ") {
				// The control: the name in the message is the one that lets the call through.
				allowing := strings.NewReplacer("google { ", "google {\n", `env("K") }`, "env(\"K\")\nCALLS\n}", "tenant", "CALLS\ntenant").Replace(block)
				if got := newFixture(t, strings.Replace(allowing, "CALLS", `credential_calls = ["`+want+`"]`, 1)).selectCall(call); got != "" {
					t.Errorf("%s with credential_calls: %s", call, got)
				}
			}
		}
	}
}

// signIn posts a body to Google's token endpoint, and returns the reply's body.
func (f *fixture) signIn(body string) (reply string, sent bool) {
	r := httptest.NewRequest(http.MethodPost, "https://oauth2.googleapis.com/token", strings.NewReader(body))
	r.Host = "oauth2.googleapis.com:443"
	use, refused := f.Select(r, f.all[1:], f.all) // A cloud's credential is never in scope here.
	if refused != nil {
		f.Fatal(refused.Message)
	}
	resp, err := use.Send(r, origin(func(*http.Request) int { sent = true; return http.StatusOK }))
	if err != nil {
		f.Fatal(err)
	}
	defer resp.Body.Close()
	data, _ := io.ReadAll(resp.Body)
	return string(data), sent
}

func TestTokenEndpointIsAnsweredByTheBroker(t *testing.T) {
	const gemini = `credential "login" {
		hosts = ["oauth2.googleapis.com"]
		capture { token_url = "https://oauth2.googleapis.com/token" }
	}`
	for _, text := range []string{googleBlock, googleBlock + gemini} {
		f := newFixture(t, text)
		placeholder := f.Placeholders()["CLOUDSDK_AUTH_ACCESS_TOKEN"]
		for body, want := range map[string]string{
			"refresh_token=" + placeholder:                     `"access_token":"` + placeholder,
			`{"refresh_token": "` + placeholder + `"}`:         `"access_token":"` + placeholder,
			"refresh_token=theirs":                             "access_denied",
			"a=" + placeholder + strings.Repeat("&b=c", 1<<18): "too long",
		} {
			if got, sent := f.signIn(body); sent || !strings.Contains(got, want) {
				t.Errorf("%.40s: got %s, sent %v", body, got, sent)
			}
		}
	}
	if _, sent := newFixture(t, strings.Replace(googleBlock, "hosts", "foreign = \"pass\"\nhosts", 1)).signIn("refresh_token=theirs"); !sent {
		t.Error(`foreign = "pass" did not let the client's own log-in through`)
	}
}

func FuzzCloudRequest(f *testing.F) {
	f.Add("/v1/projects/p/serviceAccounts/a", "a=b", "refresh_token=x")
	f.Add("/%2e%2e/;/\\[", "authorization_endpoint=https://login.microsoftonline.com/%22", "%")
	var b *fixture
	f.Fuzz(func(t *testing.T, path, query, body string) {
		if b == nil {
			b = newFixture(t, googleBlock+azureBlock)
		}
		request := func(method, host, path string) *http.Request {
			r := httptest.NewRequest(method, "https://"+host+"/", strings.NewReader(body))
			r.URL.Path, r.URL.RawQuery = path, query
			return r
		}
		for i, c := range b.all {
			ending := map[string]string{"g": "/a:signBlob", "a": "/listKeys"}[c.Name]
			r := request(http.MethodPost, "management.azure.com", "/"+path+ending)
			if _, refused := b.Select(r, b.all[i:i+1], b.all); refused == nil {
				t.Errorf("%q was not refused", r.URL.Path)
			}
		}
		for _, r := range []*http.Request{
			request(http.MethodPost, "oauth2.googleapis.com", "/token"), request(http.MethodGet, "login.microsoftonline.com", "/common/discovery/instance"),
		} {
			use, refused := b.Select(r, nil, b.all)
			if refused != nil {
				continue
			}
			resp, err := use.Send(r, origin(func(*http.Request) int { t.Error("a sign-in was sent"); return http.StatusOK }))
			if err != nil {
				t.Fatal(err)
			}
			if data, _ := io.ReadAll(resp.Body); resp.Body.Close() != nil || !json.Valid(data) || strings.Contains(string(data), `"access_token":`) {
				t.Errorf("the answer is %s", data)
			}
		}
	})
}
