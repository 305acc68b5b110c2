package oauth

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/policy"
)

// These tests are of servers that misbehave, and of moments that are hard to
// hit from outside. The end-to-end tests have each grant against a real server.

const (
	machineBlock = `grant = "client_credentials"; token_url = "URL/token"; client_id = "app"; client_secret = env("SECRET")`
	codeBlock    = `grant = "authorization_code"; token_url = "URL/token"; authorization_url = "URL/auth"; client_id = "app"`
)

// A bench is a made-up home, and a server on the loopback whose token endpoint counts upwards.
type bench struct {
	*testing.T
	mux       *http.ServeMux
	url, home string
	env       []string
	transport http.RoundTripper // if it is set, it replaces the network

	mu     sync.Mutex
	forms  []url.Values
	answer http.HandlerFunc // of the token endpoint, if not the usual
	notes  []string
}

func newBench(t *testing.T) *bench {
	t.Parallel()
	b := &bench{T: t, mux: http.NewServeMux(), home: t.TempDir()}
	b.env = []string{"HOME=" + b.home, "DBUS_SESSION_BUS_ADDRESS=none", "SECRET=made-up-secret"}
	server := httptest.NewServer(b.mux)
	t.Cleanup(server.Close)
	b.url = server.URL
	b.mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm()
		b.mu.Lock()
		b.forms = append(b.forms, r.PostForm)
		n, answer := len(b.forms), b.answer
		b.mu.Unlock()
		if answer == nil {
			answer = b.json(http.StatusOK, fmt.Sprintf(`{"access_token":"access-%d","refresh_token":"refresh-%[1]d","expires_in":3600}`, n))
		}
		answer(w, r)
	})
	return b
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// json answers with text, in which URL stands for the server.
func (b *bench) json(status int, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		fmt.Fprint(w, strings.ReplaceAll(text, "URL", b.url))
	}
}

func (b *bench) answerWith(answer http.HandlerFunc) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answer = answer
}

// requests wants so many token requests in all, and returns the last.
func (b *bench) requests(want int) url.Values {
	b.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.forms) != want {
		b.Fatalf("the token endpoint got %d requests, want %d: %v", len(b.forms), want, b.forms)
	} else if want == 0 {
		return nil
	}
	return b.forms[want-1]
}

// client takes an oauth block's lines, parted by semicolons.
func (b *bench) client(block string) *Client {
	b.Helper()
	path := filepath.Join(b.home, "policy.hcl")
	block = strings.NewReplacer(";", "\n", "URL", b.url).Replace(block)
	b.must(os.WriteFile(path, []byte("credential \"crm\" {\nhosts = [\"api.example.com\"]\noauth {\n"+block+"\n}\n}\n"), 0o600))
	p, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: path}}, Home: b.home, Workspace: b.home + "/work"})
	b.must(err)
	client := dial.OwnClient(p, b.env)
	if b.transport != nil {
		client.Transport = b.transport
	}
	return NewClient(p.Credentials()[0], secret.Places{Environ: b.env, Client: client}, nil)
}

// keeper is as good as another process: it shares only the store.
func (b *bench) keeper(block string) *Keeper {
	b.Helper()
	return NewKeeper(b.client(block), func(reason audit.Reason, message string) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.notes = append(b.notes, string(reason)+": "+message)
	})
}

// login plays a browser that comes back with the state and with query.
func (b *bench) login(block, query string) (page url.Values, err error) {
	b.Helper()
	_, err = b.client(block).Login(b.Context(), func(p Prompt) {
		u, err := url.Parse(p.URL)
		b.must(err)
		if page = u.Query(); p.Code == "" {
			resp, err := http.Get(page.Get("redirect_uri") + "?state=" + page.Get("state") + "&" + strings.ReplaceAll(query, "URL", b.url))
			b.must(err)
			resp.Body.Close()
		}
	})
	return page, err
}

// loggedIn leaves access-1 and refresh-1 in the store, with so long to live and due for renewal.
func (b *bench) loggedIn(left time.Duration) {
	b.Helper()
	_, err := b.login(codeBlock, "code=c")
	b.must(err)
	b.edit(codeBlock, func(r *record) { r.Expires, r.RenewAt = now().Add(left), now().Add(-time.Hour) })
}

func (b *bench) slot(block string) slot {
	c := b.client(block)
	s, err := c.slot(c.Grant.NeedsLogin())
	b.must(err)
	return s
}

func (b *bench) stored(block string) record {
	b.Helper()
	r, err := b.slot(block).read()
	b.must(err)
	return r
}

func (b *bench) edit(block string, change func(*record)) {
	b.Helper()
	r := b.stored(block)
	change(&r)
	b.write(block, r)
}

func (b *bench) gets(k *Keeper, want string) {
	b.Helper()
	value, err := k.Get(b.Context())
	if b.must(err); value.Reveal() != want {
		b.Fatalf("got %s, want %s", value.Reveal(), want)
	}
}

func (b *bench) fails(k *Keeper, want string) {
	b.Helper()
	_, err := k.Get(b.Context())
	b.wantError(err, want)
}

// wantError also wants none of the words that the servers here leak. No want is no error.
func (b *bench) wantError(err error, want string) {
	b.Helper()
	if got := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(got, want) || strings.Contains(got, "made-up") {
		b.Errorf("got the error %v, want %q", err, want)
	}
}

func (b *bench) eventually(done func() bool) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatal("gave up waiting")
		}
	}
}

// write takes no lock, as a test may hold it.
func (b *bench) write(block string, r record) {
	s, err := store.Open(b.env)
	b.must(err)
	data, err := json.Marshal(r)
	b.must(err)
	kind := map[bool]string{false: "oauth", true: "oauth-login"}[b.client(block).Grant.NeedsLogin()]
	b.must(s.Put(store.Token, kind+" crm "+b.home+"/policy.hcl", data))
}
