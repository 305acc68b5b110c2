//go:build linux

package credentials

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

var appKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// A fakeGitHub has app 12345 installed on acme/app, as installation 7.
type fakeGitHub struct {
	key *rsa.PrivateKey

	mu     sync.Mutex
	asked  []string // the body of each request for a token
	tokens []string // those that work
	extra  string   // JSON fields that a grant gets
}

func serveGitHub(w *e2e.World, api string) *fakeGitHub {
	key, err := appKey()
	w.Must(err)
	g := &fakeGitHub{key: key}
	w.Write("~/app.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	handle := func(method, path string, admits func(string) bool, serve http.HandlerFunc) {
		w.Net.Mux.HandleFunc(method+" "+api+path, func(rw http.ResponseWriter, r *http.Request) {
			g.mu.Lock()
			defer g.mu.Unlock()
			if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); !ok || !admits(token) {
				http.Error(rw, "GitHub's own words", http.StatusUnauthorized)
				return
			}
			rw.Header().Set("Content-Type", "application/json")
			serve(rw, r)
		})
	}
	handle("GET", "/repos/acme/app/installation", g.verifies, func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, `{"id":7}`) })
	handle("POST", "/app/installations/7/access_tokens", g.verifies, func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		token := "ghs_minted" + rand.Text()
		g.asked, g.tokens = append(g.asked, string(body)), append(g.tokens, token)
		rw.WriteHeader(http.StatusCreated)
		fmt.Fprintf(rw, `{"token":%q,"expires_at":%q,"permissions":{"contents":"write","metadata":"read"},
			"repository_selection":"selected","repositories":[{"full_name":"acme/app"}]%s}`, token, time.Now().Add(time.Hour).Format(time.RFC3339), g.extra)
	})
	works := func(token string) bool { return slices.Contains(g.tokens, token) }
	handle("GET", "/repos/acme/app", works, func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, "{\"full_name\":\"acme/app\",\"echo\":%q}\n", r.Header.Get("Authorization"))
	})
	handle("DELETE", "/installation/token", works, func(http.ResponseWriter, *http.Request) { g.tokens = nil })
	return g
}

func (g *fakeGitHub) verifies(jwt string) bool {
	parts := strings.Split(jwt, ".")
	if len(parts) != 3 {
		return false
	}
	var fields struct {
		Alg           string
		Iss, Iat, Exp int64
	}
	for _, part := range parts[:2] {
		if text, err := base64.RawURLEncoding.DecodeString(part); err != nil || json.Unmarshal(text, &fields) != nil {
			return false
		}
	}
	signature, _ := base64.RawURLEncoding.DecodeString(parts[2])
	sum, now := sha256.Sum256([]byte(parts[0]+"."+parts[1])), time.Now().Unix()
	return rsa.VerifyPKCS1v15(&g.key.PublicKey, crypto.SHA256, sum[:], signature) == nil &&
		fields.Alg == "RS256" && fields.Iss == 12345 && fields.Iat <= now && now < fields.Exp && fields.Exp <= now+600
}

func (g *fakeGitHub) mints() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.asked)
}

const appPolicy = `credential "app" {
	hosts = ["github.com", "api.github.com", "github.corp.test"]
	env   = "GH_TOKEN"
	github_app {
		app_id       = "12345"
		private_key  = file("~/app.pem")
		repositories = ["acme/app"]
		permissions  = { contents = "write" }
	}
}`

func TestGitHubAppServesGitAndGh(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("gh")
		g := serveGitHub(w, "api.github.com")
		w.ServeGit()
		w.Net.Mux.HandleFunc("github.com/acme/app.git/", func(rw http.ResponseWriter, r *http.Request) {
			user, password, _ := r.BasicAuth()
			g.mu.Lock()
			known := slices.Contains(g.tokens, password)
			g.mu.Unlock()
			if user != "x-access-token" || !known {
				rw.Header().Set("WWW-Authenticate", `Basic realm="GitHub"`)
				rw.WriteHeader(http.StatusUnauthorized)
				return
			}
			r.URL.Path = strings.Replace(r.URL.Path, "/acme/app.git/", "/git/repo.git/", 1)
			w.Net.Mux.ServeHTTP(rw, r)
		})
		const clone = "git clone -q https://github.com/acme/app.git /tmp/app"
		w.Inside(clone, "--allow", "github.com").Fails().Says("could not read Username")

		w.Policy(appPolicy)
		w.Inside(`set -e; ` + clone + `; cd /tmp/app; git push -q origin main:topic; cat file
			git ls-remote https://me:$GH_TOKEN@github.com/acme/app.git topic | cut -f2
			gh api repos/acme/app --jq .echo | sed "s/$GH_TOKEN/PLACEHOLDER/"; echo $GH_TOKEN | grep -cE '^ghs_[A-Za-z0-9]{36}$'
			test ! -e ~/app.pem`).Succeeds().Prints("content\nrefs/heads/topic\nBearer PLACEHOLDER\n1")
		if got := g.mints(); !slices.Equal(got, []string{`{"permissions":{"contents":"write"},"repositories":["app"]}`}) {
			w.Errorf("tokens were asked for with %q", got)
		}
		w.WantLogged(audit.Event{Kind: audit.Token, Reason: audit.Issued, Credential: "app"})
		w.Postern("log", "--json").Omits("ghs_minted", string(audit.TooBroad))
	})
}

func TestGitHubAppMintsOnceAndAgainWhenRevoked(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		g := serveGitHub(w, "github.corp.test/api/v3")
		der, err := x509.MarshalPKCS8PrivateKey(g.key)
		w.Must(err)
		w.Env = append(w.Env, "APP_KEY="+strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), "\n", `\n`))
		w.Policy(strings.Replace(appPolicy, `file("~/app.pem")`, `env("APP_KEY")
			api_url         = "https://github.corp.test/api/v3/"
			installation_id = "7"`, 1))
		p := w.Start(w.Sandboxed(`api=https://github.corp.test/api/v3
			curl -sS -Z --parallel-immediate "$api/repos/acme/app?n=[1-20]" | grep -c full_name; read _
			curl -sS -X DELETE $api/installation/token; curl -sS $api/repos/acme/app`))
		if p.Expect("20"); len(g.mints()) != 1 {
			w.Errorf("20 requests took %d tokens", len(g.mints()))
		}
		p.Proceed()
		if p.Wait().Succeeds().Says("full_name").Omits("ghs_minted"); len(g.mints()) != 2 {
			w.Errorf("after one was revoked, there have been %d tokens", len(g.mints()))
		}
		if strings.Contains(fmt.Sprint(w.Net.Requests()), "/app/installation ") {
			w.Error("the installation was looked up, though its id was given")
		}
	})
}

func TestGitHubAppReportsWhatIsWrong(t *testing.T) {
	const call = "curl -sS -w '%{http_code}' https://api.github.com/repos/acme/app"
	e2e.EachUser(t, func(w *e2e.World) {
		g := serveGitHub(w, "api.github.com")
		w.Net.Mux.HandleFunc("api.github.com/repos/acme/other/", http.NotFound)
		w.Write("~/not.pem", "-----BEGIN PRIVATE KEY-----\nbm90IGEga2V5\n-----END PRIVATE KEY-----\n")
		for _, c := range []struct{ old, new, want string }{
			{"12345", "54321", "answered 401; check app_id"},
			{"acme/app", "acme/other", "install the app on acme/other"},
			{"app.pem", "not.pem", "not an unencrypted RSA key"},
			{"app_id", "api_url = \"https://self-signed.test\"\napp_id", "certificate that is not valid"},
			{"app_id", "api_url = \"https://docs.test\"\napp_id", "check api_url"},
		} {
			w.Policy(strings.Replace(appPolicy, c.old, c.new, 1))
			w.Inside(call).Says("502", c.want).Omits("own words", "hello from", "bm90")
		}
		if strings.Contains(fmt.Sprint(w.Net.Requests()), "/repos/acme/app ") {
			w.Error("a request went without a token")
		}

		w.Policy(appPolicy)
		for extra, want := range map[string]string{
			`,"permissions":{"contents":"admin"}`:            "has permissions that",
			`,"permissions":{"issues":"read"}`:               "has permissions that",
			`,"repository_selection":"all"`:                  "has repositories that",
			`,"repositories":[{"full_name":"acme/payroll"}]`: "has repositories that",
		} {
			g.mu.Lock()
			g.extra = extra
			g.mu.Unlock()
			w.Inside(call).Says("200")
			if e := w.WantLogged(audit.Event{Kind: audit.Token, Reason: audit.TooBroad}); !strings.Contains(e.Message, want) {
				w.Errorf("%s was logged as %q", extra, e.Message)
			}
		}
	})
}
