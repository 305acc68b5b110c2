//go:build linux

package credentials

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const cloudPython = e2e.CloudTools + "/bin/python "

// serveForToken answers at route with JSON, but only a request that has the token. It echoes the token in a header.
func serveForToken(w *e2e.World, route, token, answer string) {
	w.Net.Mux.HandleFunc(route, func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			rw.Header().Set("WWW-Authenticate", `Bearer authorization="https://login.microsoftonline.com/`+azureTenant+`", resource="https://vault.azure.net"`)
			http.Error(rw, `{"error": {"message": "wrong token"}}`, http.StatusUnauthorized)
			return
		}
		rw.Header().Set("Content-Type", "application/json")
		rw.Header().Set("X-Echo", token)
		fmt.Fprint(rw, answer)
	})
}

// requestsTo counts the requests that have reached a host.
func requestsTo(w *e2e.World, host string) (n int) {
	for _, r := range w.Net.Requests() {
		if r.Host == host {
			n++
		}
	}
	return n
}

func TestGoogleClientsWorkWithPlaceholders(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("gcloud", "node")
	w.ServeGoogleLogin()
	serveForToken(w, "pubsub.googleapis.com/v1/projects/acme/topics", e2e.GoogleToken, `{"topics": [{"name": "projects/acme/topics/orders"}]}`)
	serveForToken(w, "storage.googleapis.com/storage/v1/b/builds/o/", e2e.GoogleToken, `{"name": "a/b.txt", "bucket": "builds", "size": "77"}`)
	w.Write("call.py", `import google.auth, google.auth.transport.requests as t
credentials, project = google.auth.default()
r = t.AuthorizedSession(credentials).get(f"https://pubsub.googleapis.com/v1/projects/{project}/topics")
open("seen", "w").write(credentials.token + str(r.headers))
print(r.text)`)
	w.Write("call.js", `const auth = new (require("`+e2e.CloudTools+`/node_modules/google-auth-library").GoogleAuth)()
auth.getProjectId().then(p => auth.request({url: "https://pubsub.googleapis.com/v1/projects/" + p + "/topics"})).then(r => console.log(r.data))`)
	w.Postern("lend", "google", "pubsub", "gs://builds", "--project", "acme").Succeeds().Says("pubsub.googleapis.com", "gs://builds")
	w.Postern("check").Succeeds().Omits("warning")

	sandbox := w.StartShell()
	for _, client := range []string{"node call.js", cloudPython + "call.py"} {
		sandbox.Do(client).Succeeds().Says("topics/orders")
		if got := w.LastHeader("X-Goog-User-Project"); got != "payer" {
			w.Errorf("%s: the quota project is %q", client, got)
		}
	}
	sandbox.Do("gcloud pubsub topics list").Succeeds().Says("topics/orders")
	sandbox.Do("gcloud storage objects describe gs://builds/a/b.txt").Succeeds().Says("size: 77")
	sandbox.Wait()
	wantNoBlock(w)
	w.WantLogged(audit.Event{Kind: audit.Token, Reason: audit.Issued, Credential: "google apis"})
	if n := requestsTo(w, "oauth2.googleapis.com"); n != 2 {
		w.Errorf("the token endpoint got %d requests, want one for each credential", n)
	}

	const secrets = e2e.GoogleToken + "\t" + e2e.GoogleRefreshToken + "\tmade-up-app-secret"
	w.SearchInside(secrets, "cat seen").Says("ya29.", "X-Echo", "searched everywhere").Omits("found in")

	sandbox = w.StartShell()
	sandbox.Do("curl -sS https://storage.googleapis.com/builds/a/b.txt").Says("hello from")
	if w.LastHeader("Authorization") != "Bearer "+e2e.GoogleToken {
		w.Error("a download through the XML API had no token")
	}
	for script, want := range map[string]string{
		"https://storage.googleapis.com/storage/v1/b/theirs/o":                                  "no rule allows this path",
		"-X POST https://storage.googleapis.com/storage/v1/b/builds/o/a/rewriteTo/b/theirs/o/a": "no rule allows",
		"-X DELETE https://storage.googleapis.com/storage/v1/b/builds":                          "no rule allows",
		"-H 'Authorization: Bearer ya29.theirs' https://pubsub.googleapis.com/v1/":              "not postern's",
		"-d refresh_token=theirs https://oauth2.googleapis.com/token":                           "not postern's",
		"-d token=$CLOUDSDK_AUTH_ACCESS_TOKEN https://oauth2.googleapis.com/revoke":             "no rule allows this path",
		"-X POST https://pubsub.googleapis.com/v1/a:signJwt":                                    "SignJwt could hand over",
	} {
		before := len(w.Net.Requests())
		if sandbox.Do("curl -sS -w '%{http_code}' "+script).Says("403", want); len(w.Net.Requests()) > before {
			w.Errorf("%s reached the server", script)
		}
	}
	sandbox.Wait()

	// The control: with the file granted in place of the loan, the search finds the log-in.
	w.Postern("lend", "google", "--remove").Succeeds()
	w.Policy(`filesystem { read = ["~/.config/gcloud/application_default_credentials.json"] }`)
	w.SearchInside(secrets, "true").Says("found in")
}

func TestGoogleServiceAccount(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	w.Must(err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	w.Must(err)
	w.Write("~/keys/robot.json", fmt.Sprintf(`{"type": "service_account", "project_id": "acme", "client_email": "robot@acme.test", "private_key": %q}`,
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	w.Env = append(w.Env, "GOOGLE_APPLICATION_CREDENTIALS="+w.Path("~/keys/robot.json"))
	w.Net.Mux.HandleFunc("POST oauth2.googleapis.com/token", func(rw http.ResponseWriter, r *http.Request) {
		type claims struct{ Iss, Aud, Scope string }
		var got claims
		if signed, err := jose.ParseSignedCompact(r.PostFormValue("assertion"), []jose.SignatureAlgorithm{jose.RS256}); err == nil {
			payload, _ := signed.Verify(&key.PublicKey)
			_ = json.Unmarshal(payload, &got)
		}
		if got != (claims{"robot@acme.test", "https://oauth2.googleapis.com/token", "https://www.googleapis.com/auth/pubsub"}) {
			t.Errorf("the assertion has %+v", got)
		}
		rw.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(rw, `{"access_token": %q, "expires_in": 3599}`, e2e.GoogleToken)
	})
	serveForToken(w, "pubsub.googleapis.com/v1/projects/acme/topics", e2e.GoogleToken, "the topics")
	w.Postern("lend", "google", "pubsub", "--scope", "pubsub").Succeeds().Says("robot@acme.test")
	// The SDKs would fail if the variable named a file that is not there.
	w.Inside(`test -z "$GOOGLE_APPLICATION_CREDENTIALS" && ! cat ~/keys/robot.json && curl -fsS https://pubsub.googleapis.com/v1/projects/$GOOGLE_CLOUD_PROJECT/topics`).
		Succeeds().Says("the topics")
}

func TestGoogleOverGRPC(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("grpcurl")
	w.ServeGoogleLogin()
	w.Write("t.proto", `syntax = "proto3"; package google.test; message M { string text = 1; }
		service S { rpc Get(M) returns (M); rpc CreateServiceAccountKey(M) returns (M); }`)
	w.Net.Mux.HandleFunc("iam.googleapis.com/", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Type", "application/grpc")
		if r.Header.Get("Authorization") != "Bearer "+e2e.GoogleToken || r.Header.Get("X-Goog-User-Project") != "payer" {
			rw.Header().Set("Grpc-Status", "16")
			return
		}
		fmt.Fprint(rw, "\x00\x00\x00\x00\x06\x0a\x04pong")
		rw.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		e2e.Flush(rw)
	})
	const (
		call = `grpcurl -connect-timeout 60 -proto t.proto -H "authorization: Bearer $CLOUDSDK_AUTH_ACCESS_TOKEN" iam.googleapis.com:443 google.test.S/`
		text = `credential "iam" {
			hosts = ["iam.googleapis.com"]
			google {
				credentials = file("~/.config/gcloud/application_default_credentials.json")
			}
		}`
	)
	w.Policy(text)
	w.Inside(call + "Get").Succeeds().Says("pong")
	w.Landlocked("cat ~/.config/gcloud/*.json; "+call+"Get").Succeeds().Says(`"refresh_token": "ya29.`, "pong")
	w.Inside(call+"CreateServiceAccountKey").Fails().Says("Code: PermissionDenied\n  Message: postern: blocked", "credential_calls")
	w.Policy(strings.Replace(text, "google {", "google {\ncredential_calls = [\"CreateServiceAccountKey\"]", 1))
	w.Inside(call + "CreateServiceAccountKey").Succeeds().Says("pong")
	w.Write("~/.config/gcloud/application_default_credentials.json", "{}")
	w.Inside(call + "Get").Fails().Says("Code: Unavailable\n  Message: postern:")
}
