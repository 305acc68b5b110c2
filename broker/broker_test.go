package broker_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/test/testca"
	"github.com/postern/postern/policy"
)

const key = "sk-made-up-key"

func credential(name, body string) string {
	return fmt.Sprintf("credential %q {\nhosts = [\"api.test\"]\nenv = %q\n%s\n}\n", name, strings.ToUpper(name), body)
}

// A fixture is a broker for a policy, which is in dir.
type fixture struct {
	*testing.T
	*broker.Broker
	dir, text string
	all       []*policy.Credential
}

func newFixture(t *testing.T, text string) *fixture {
	t.Helper()
	f := &fixture{T: t, dir: t.TempDir(), text: text}
	f.write("policy.hcl", text)
	p, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: filepath.Join(f.dir, "policy.hcl")}}})
	if err != nil {
		t.Fatal(err)
	}
	f.Broker, f.all = broker.New(broker.Config{Policy: p, Environ: []string{"PATH=/usr/bin:/bin", "K=" + key, "VAULT_TOKEN=made-up-vault-token"}}), p.Credentials()
	return f
}

func (f *fixture) write(name, text string) {
	if err := os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o600); err != nil {
		f.Fatal(err)
	}
}

// runs returns what the secret's command has noted.
func (f *fixture) runs() string {
	text, _ := os.ReadFile(filepath.Join(f.dir, "runs"))
	return string(text)
}

// An origin answers with the status that it returns.
type origin func(*http.Request) int

func (o origin) RoundTrip(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: o(r), Header: http.Header{}, Body: http.NoBody, Request: r}, nil
}

func (f *fixture) send(r *http.Request, o origin) (int, error) {
	use, refused := f.Select(r, f.all, f.all)
	if refused != nil {
		return 0, errors.New(string(refused.Reason))
	}
	resp, err := use.Send(r, o)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func get(ctx context.Context, uri string) *http.Request {
	return httptest.NewRequestWithContext(ctx, http.MethodGet, "https://api.test"+uri, nil)
}

// sent returns the key that an origin gets, or the error.
func (f *fixture) sent() (got string) {
	if _, err := f.send(get(f.Context(), "/"), func(r *http.Request) int {
		got = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		return http.StatusOK
	}); err != nil {
		return err.Error()
	}
	return got
}

func TestSecretFiles(t *testing.T) {
	for content, want := range map[string]string{
		key:                      key,
		"\ufeff " + key + "\r\n": key,
		"\xff\xfe" + strings.Join(strings.Split(key+"\r\n", ""), "\x00") + "\x00": key,
		"\n":                     "is empty",
		key + "\nsecond line":    "on one line",
		key + "\xff":             "is not text",
		strings.Repeat(key, 1e4): "larger than",
	} {
		f := newFixture(t, credential("a", `secret = file("key")`))
		f.write("key", content)
		if got := f.sent(); got != want && (want == key || !strings.Contains(got, want) || strings.Contains(got, key)) {
			t.Errorf("%.40q: got %.200q, want %q", content, got, want)
		}
	}
}

func TestACommandRunsOnceAndOnlyWhenNeeded(t *testing.T) {
	f := newFixture(t, credential("a", `secret = command("sh", "-c", "echo run >>runs; echo $K")`))
	if f.Mask("text"); f.runs() != "" {
		t.Error("it ran before it was needed")
	}
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() {
			if got := f.sent(); got != key {
				t.Errorf("got %q", got)
			}
		})
	}
	if wg.Wait(); f.runs() != "run\n" {
		t.Errorf("got %q", f.runs())
	}
}

func TestACommandOutlastsAnImpatientClient(t *testing.T) {
	f := newFixture(t, credential("a", `secret = command("sh", "-c", "echo run >>runs; for i in $(seq 6000); do [ -e go ] && break; sleep 0.01; done; echo $K")`))
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.send(get(gone, "/"), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	f.write("go", "")
	if got := f.sent(); got != key || f.runs() != "run\n" {
		t.Errorf("got %q after %q", got, f.runs())
	}
}

func TestA401FetchesAnewAndTriesOnceMore(t *testing.T) {
	f := newFixture(t, credential("a", `secret = command("sh", "-c", "echo >>runs; echo token-number-$(wc -l <runs)")`))
	var seen []string
	try := func(body io.Reader, valid int) string {
		seen = nil
		status, err := f.send(httptest.NewRequest(http.MethodPost, "https://api.test/", body), func(r *http.Request) int {
			text, _ := io.ReadAll(r.Body)
			token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer token-number-")
			if seen = append(seen, token+string(text)); token != fmt.Sprint(valid) {
				return http.StatusUnauthorized
			}
			return http.StatusOK
		})
		return fmt.Sprint(status, err, seen)
	}
	for _, c := range []struct {
		body  io.Reader
		valid int
		want  string
	}{
		{strings.NewReader("x"), 2, "200 <nil> [1x 2x]"},
		{io.MultiReader(strings.NewReader("stream")), 3, "401 <nil> [2stream]"},
		{nil, 3, "200 <nil> [3]"},
		{nil, 0, "401 <nil> [3 4]"},
		{nil, 0, "401 <nil> [4]"}, // it has learnt that a new one is no help
	} {
		if got := try(c.body, c.valid); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
	f = newFixture(t, f.text)
	for range 5 {
		try(io.MultiReader(), 0)
	}
	if f.runs() != "\n\n" {
		t.Errorf("for requests that can't be replayed, it fetched %d times", len(f.runs()))
	}
}

func TestTheCredentialInScopeJudgesAForeignKey(t *testing.T) {
	f := newFixture(t, credential("a", "secret = env(\"K\")\nforeign = \"replace\"")+credential("b", "secret = env(\"K\")\nforeign = \"pass\""))
	for i, want := range []*policy.Credential{f.all[0], nil} {
		r := get(t.Context(), "/")
		r.Header.Set("Authorization", "theirs")
		if got, refused := f.Select(r, f.all[i:i+1], f.all); got.Credential != want || refused != nil || len(r.Header) != i {
			t.Errorf("%s: got %v, %v and left %v", f.all[i].Foreign, got.Credential, refused, r.Header)
		}
	}
}

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

func TestSelect(t *testing.T) {
	const body = "secret = env(\"K\")\nheader = \"X-Key\""
	text := credential("read", body) + credential("write", body)
	f := newFixture(t, text)
	both, mark := f.all, f.Placeholders()["READ"]
	if mark == newFixture(t, text).Placeholders()["READ"] || mark == f.Placeholders()["WRITE"] {
		t.Error("placeholders are not unique")
	}
	for _, c := range []struct {
		header  http.Header
		inScope []*policy.Credential
		want    string
	}{
		{http.Header{}, both[:1], "read"},
		{http.Header{}, nil, "none"},
		{http.Header{}, both, "ambiguous"},
		{http.Header{"X-Key": {""}}, both[:1], "read"},
		{http.Header{"X-Key": {mark}}, both, "read"},
		{http.Header{"Authorization": {basic("me:" + mark)}}, both, "read"},
		{http.Header{"X-Key": {mark}}, both[1:], "none"},
		{http.Header{"Authorization": {"Bearer theirs, " + mark}}, both, "read"},
		{http.Header{"X-Key": {"theirs"}}, nil, "foreign-key"},
		{http.Header{"X-Key": {mark, "theirs"}}, both, "foreign-key"},
		{http.Header{"X-Key": {mark}, "Authorization": {"theirs"}}, both, "foreign-key"},
	} {
		name, got, r := fmt.Sprint(c.header), "none", get(t.Context(), "/")
		r.Header = c.header
		use, refused := f.Select(r, c.inScope, both)
		if refused != nil {
			got = string(refused.Reason)
		} else if use.Credential != nil {
			got = use.Credential.Name
		}
		if got != c.want || refused == nil && len(c.header) > 0 {
			t.Errorf("%s: got %s and left %v, want %s", name, got, c.header, c.want)
		}
	}
}

func TestATradedKeyGoesOnlyToAServerThatItsCredentialTrusts(t *testing.T) {
	const name = "\ntls_server_name = \"inner.test\""
	ca := "\nca_pem = <<-PEM\n" + testca.New().Certificate + "PEM"
	for _, c := range []struct{ key, login string }{{"", ""}, {ca + name, ca + name}, {"", ca}, {ca, ""}, {"", name}} {
		f := newFixture(t, credential("key", `secret = env("K")`+c.key)+
			"credential \"login\" {\nhosts = [\"api.test\"]\ncapture { token_url = \"https://api.test/token\" }"+c.login+"\n}")
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/token", nil)
		r.Host = "api.test:443"
		r.Header.Set("Authorization", "Bearer "+f.Placeholders()["KEY"])
		if use, refused := f.Select(r, f.all, f.all); (refused == nil) != (c.key == c.login) || refused == nil && use.Credential.Name != "login" {
			t.Errorf("with %q and %q: got %+v and %+v", c.key, c.login, use.Credential, refused)
		}
	}
}

func TestPlaces(t *testing.T) {
	for _, c := range []struct{ place, uri, login, want string }{
		{``, "/", "me:MARK", "/ " + basic("me:"+key)},
		{``, "/", "MARK:", "/ " + basic(key+":")},
		{``, "/", "me:x-MARK", "/ Bearer " + key},
		{``, "/", "me:theirs", "foreign-key"},
		{``, "/", "someone@a-long-name.example:MARK", "/ " + basic("someone@a-long-name.example:"+key)},
		{``, "/", "MARK:ghp_made_up_and_theirs", "foreign-key"},
		{``, "/", "sk_live_made_up_and_theirs:MARK", "foreign-key"},
		{`foreign = "replace"`, "/", "sk_live_made_up_and_theirs:MARK", "/ Bearer " + key},
		{`basic = "bot:{secret}"`, "/", "", "/ " + basic("bot:"+key)},
		{`basic = "{secret}:"`, "/", "theirs:MARK", "/ " + basic(key+":")},
		{`query = "key"`, "/", "", "/?key=" + key},
		{`query = "key"`, "/?a=%2f;b&key=MARK&&c", "", "/?a=%2f;b&&c&key=" + key},
		{`query = "key"`, "/?key=MARK&K%65y=theirs", "", "foreign-key"},
		{`query = "key"`, "/?a=1;key=theirs", "", "foreign-key"},
		{"query = \"key\"\nforeign = \"replace\"", "/?key=theirs", "", "/?key=" + key},
		{"query = \"key\"\nforeign = \"pass\"", "/?key=theirs", "", "/?key=theirs"},
		{`path_format = "/bot{secret}/"`, "/botMARK/send?t=MARK&a=b", "", "/bot" + key + "/send?a=b"},
		{`path_format = "/bot{secret}/"`, "/botMARK/send/MARK", "", "invalid-input"},
		{`path_format = "/bot{secret}/"`, "/bottheirs/send/MARK", "", "foreign-key"},
		{`path_format = "/bot{secret}/"`, "/files/MARK", "", "invalid-input"},
		{`path_format = "/hooks/{secret}"`, "/hooks/MARK", "", "/hooks/" + key},
	} {
		f := newFixture(t, credential("a", "secret = env(\"K\")\n"+c.place))
		mark := strings.NewReplacer("MARK", f.Placeholders()["A"]).Replace
		r, got := get(t.Context(), mark(c.uri)), ""
		if c.login != "" {
			r.Header.Set("Authorization", basic(mark(c.login)))
		}
		if _, err := f.send(r, func(r *http.Request) int {
			got = strings.TrimSpace(r.URL.RequestURI() + " " + r.Header.Get("Authorization"))
			return http.StatusOK
		}); err != nil {
			got = err.Error()
		}
		if got != mark(c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestMask(t *testing.T) {
	f := newFixture(t, credential("a", `secret = file("key")`)+credential("b", `secret = vault("secret/b", "key")`))
	f.write("key", key)
	if got, want := f.Mask(key+" made-up-vault-token"), f.Placeholders()["A"]+" [redacted]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
