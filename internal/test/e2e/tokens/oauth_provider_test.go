//go:build linux

package tokens

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const (
	oauthClientSecret = "made-up secret+with/odd:characters"
	// askAPI prints the scopes of the token that the API got, or else the refusal.
	askAPI = "curl -sS https://api.test/"
)

// An authServer is node's oidc-provider at auth.test, and an API at api.test that asks it about each token.
type authServer struct {
	*e2e.World
	direct *http.Client

	mu     sync.Mutex
	grants []string // the grant_type of each token request
	tokens []string // every access and refresh token that was given out
	// tamper may change a token endpoint's answer, or hold it back.
	tamper func(grant string, answer map[string]any)
}

// newAuthServer takes the public keys that may sign assertions, as PEM by id.
func newAuthServer(w *e2e.World, keys map[string]string) *authServer {
	w.Helper()
	w.Need("node")
	const installed = e2e.ToolsDir + "/oauth"
	if _, err := os.Stat(installed + "/VERSION"); err != nil {
		testnet.Skip(w.TB, "oidc-provider is not installed")
	}
	program, err := os.ReadFile("testdata/oauth/provider.js")
	w.Must(err)
	keyText, err := json.Marshal(keys)
	w.Must(err)
	socket := filepath.Join(w.Dir, "provider.sock")
	node := w.Command("node", "--no-warnings", "-e", "console.info = () => {};\n"+string(program), installed, socket, string(keyText))
	node.Cancel = nil // it outlasts e2e.Timeout, and is ended below
	node.WaitDelay = 0
	p := w.Start(node)
	w.Cleanup(func() { _ = node.Process.Kill(); _ = node.Wait() })
	p.Expect("listening")

	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}
	w.Cleanup(transport.CloseIdleConnections)
	s := &authServer{World: w, direct: &http.Client{Transport: transport}}
	w.Net.Mux.HandleFunc("auth.test/", s.front)
	w.Net.Mux.HandleFunc("api.test/", s.api)
	w.Env = append(w.Env, "CLIENT_SECRET="+oauthClientSecret)
	return s
}

// person fills in and sends each form, as whoever sits at the browser would.
const person = `<script>onload = () => {
	for (const field of document.querySelectorAll('[name=login], [name=password]')) field.value = 'ada';
	document.forms[0]?.submit();
}</script>`

func (s *authServer) front(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	form, _ := url.ParseQuery(string(body))
	(&httputil.ReverseProxy{
		Transport: s.direct.Transport,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetXForwarded()
			p.Out.URL.Scheme, p.Out.URL.Host = "http", r.Host
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		ModifyResponse: func(resp *http.Response) error {
			answer, err := io.ReadAll(resp.Body)
			switch {
			case r.URL.Path == "/token":
				answer = s.noteTokens(form.Get("grant_type"), answer)
			case r.URL.Path == "/device/auth":
				answer = bytes.Replace(answer, []byte("{"), []byte(`{"interval":1,`), 1)
			case strings.HasPrefix(r.URL.Path, "/interaction/"):
				answer = append(answer, person...)
			}
			resp.Body = io.NopCloser(bytes.NewReader(answer))
			resp.Header.Set("Content-Length", strconv.Itoa(len(answer)))
			return err
		},
	}).ServeHTTP(w, r)
}

func (s *authServer) noteTokens(grant string, text []byte) []byte {
	var answer map[string]any
	_ = json.Unmarshal(text, &answer)
	s.mu.Lock()
	s.grants = append(s.grants, grant)
	for _, key := range []string{"access_token", "refresh_token"} {
		if token, ok := answer[key].(string); ok {
			s.tokens = append(s.tokens, token)
		}
	}
	tamper := s.tamper
	s.mu.Unlock()
	if tamper != nil {
		tamper(grant, answer)
	}
	text, _ = json.Marshal(answer)
	return text
}

func (s *authServer) onToken(tamper func(grant string, answer map[string]any)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tamper = tamper
}

// taken returns the grants that were asked for since it was last called.
func (s *authServer) taken() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	grants := strings.Join(s.grants, " ")
	s.grants = nil
	return grants
}

func (s *authServer) wantTaken(want string) {
	s.Helper()
	if got := s.taken(); got != want {
		s.Errorf("the token endpoint was asked for %q, want %q", got, want)
	}
}

func (s *authServer) issued() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string(nil), s.tokens...)
}

// ask posts to the provider as the client machine. A failure gives no fields.
func (s *authServer) ask(path string, form url.Values) (answer map[string]any) {
	r, _ := http.NewRequest(http.MethodPost, "http://auth.test"+path, strings.NewReader(form.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("X-Forwarded-Proto", "https")
	r.SetBasicAuth("machine", url.QueryEscape(oauthClientSecret))
	if resp, err := s.direct.Do(r); err == nil {
		defer resp.Body.Close()
		_ = json.NewDecoder(resp.Body).Decode(&answer)
	}
	return answer
}

func (s *authServer) introspect(token string) map[string]any {
	return s.ask("/token/introspection", url.Values{"token": {token}})
}

// api is also an MCP server at /mcp, which takes only tokens that were made for it.
func (s *authServer) api(w http.ResponseWriter, r *http.Request) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch info := s.introspect(token); {
	case r.URL.Path == "/about-mcp":
		fmt.Fprint(w, `{"resource":"https://api.test/mcp","authorization_servers":["https://auth.test"],"scopes_supported":["read","write"]}`)
	case info["active"] != true || r.URL.Path == "/mcp" && info["aud"] != "https://api.test/mcp":
		w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="https://api.test/about-mcp", scope="read"`)
		http.Error(w, "the API wants a token", http.StatusUnauthorized)
	case r.URL.Path == "/echo":
		fmt.Fprintln(w, token)
	default:
		fmt.Fprintln(w, info["scope"])
	}
}

// oauthPolicy is a credential named crm for api.test, with lines in its oauth block.
func oauthPolicy(lines ...string) string {
	return "credential \"crm\" {\nhosts = [\"api.test\"]\nenv = \"CRM_TOKEN\"\noauth {\n" + strings.Join(lines, "\n") + "\n}\n}\n"
}

var codePolicy = oauthPolicy(`grant = "authorization_code"`, `issuer = "https://auth.test"`, `client_id = "public"`,
	`scopes = ["openid", "offline_access", "read"]`)

// beginLogin starts postern login, and returns the page that it prints.
func (s *authServer) beginLogin(flags ...string) (*e2e.Process, string) {
	s.Helper()
	p := s.Start(s.Command(append([]string{e2e.Binary(), "login", "crm"}, flags...)...))
	for {
		line, err := p.Stdout.ReadString('\n')
		if page, ok := strings.CutPrefix(line, "log in at "); ok {
			return p, strings.TrimSpace(page)
		} else if err != nil {
			s.Fatalf("login printed no page: %s", p.Wait().Stderr)
		}
	}
}

func (s *authServer) login() {
	s.Helper()
	p, page := s.beginLogin("--no-browser")
	s.visit(page)
	p.Wait().Succeeds().Says("logged in for credential.crm")
}

// visit is a plain browser on the near side. It sends forms until a page has none, and returns that page.
func (s *authServer) visit(page string) string {
	s.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.Net.CA())
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			return s.Net.DialNear(strings.NewReplacer("auth.test", testnet.OriginAddr.String(), "localhost", "127.0.0.1").Replace(address))
		},
	}}
	read := func(resp *http.Response, err error) string {
		s.Must(err)
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		s.Must(err)
		return string(text)
	}
	text := read(browser.Get(page)) //nolint:bodyclose // read does
	for range 10 {
		action := regexp.MustCompile(`<form[^>]* action="([^"]*)"`).FindStringSubmatch(text)
		if action == nil {
			return text
		}
		form := url.Values{"login": {"ada"}, "password": {"ada"}}
		for _, field := range regexp.MustCompile(`type="hidden" name="([^"]*)" value="([^"]*)"`).FindAllStringSubmatch(text, -1) {
			form.Set(field[1], html.UnescapeString(field[2]))
		}
		text = read(browser.PostForm(html.UnescapeString(action[1]), form)) //nolint:bodyclose // read does
	}
	s.Fatalf("the forms have no end:\n%s", text)
	return ""
}

// wantNoTokenOnDisk looks in the whole home: the log, the private home and the store.
func (s *authServer) wantNoTokenOnDisk() {
	s.Helper()
	for _, path := range s.ListFiles(s.Home) {
		data, _ := os.ReadFile(path)
		for _, token := range append(s.issued(), oauthClientSecret) {
			if bytes.Contains(data, []byte(token)) {
				s.Errorf("%s holds a secret", path)
			}
		}
	}
}
