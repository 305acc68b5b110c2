package proxy_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

const secretKey = "made-up-key-0123456789abcdef"

// In the policies of these tests, ORIGIN and OTHER are the addresses of the fixture's two servers.
const (
	allowPolicy      = `allow "origin" { hosts = ["ORIGIN"] }`
	credentialPolicy = `credential "api" {
		hosts            = ["ORIGIN"]
		paths            = ["/v1/**"]
		env              = "API_KEY"
		secret           = env("REAL_KEY")
		follow_redirects = true
	}
	`
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A server is an HTTPS server on the loopback that remembers what has reached it.
type server struct {
	*httptest.Server
	connections atomic.Int32
	lastKey     atomic.Value // the Authorization header of the latest request
}

func newServer(t testing.TB) *server {
	s := new(server)
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Authorization")
		s.lastKey.Store(key)
		switch r.URL.Path {
		case "/v1/echo":
			w.Header().Set("X-Key", key)
			fmt.Fprint(w, key)
		case "/v1/redirect":
			http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
		case "/v1/socket":
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello")
			_, _ = io.CopyN(io.Discard, conn, 2)
		case "/v1/stream":
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		default:
			fmt.Fprint(w, "hello")
		}
	}))
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

// A fixture is a proxy with a real policy, broker and log, two servers behind it and a client in front.
type fixture struct {
	testing.TB
	origin, other *server
	policy        atomic.Pointer[policy.Policy]
	proxy         *proxy.Proxy
	address       string // of the proxy
	placeholder   string
	client        *http.Client
	logPath       string
}

// newFixture starts everything. adjust, which may be nil, can change the proxy's configuration first.
func newFixture(t testing.TB, policyText string, adjust func(*proxy.Config)) *fixture {
	f := &fixture{TB: t, origin: newServer(t), other: newServer(t), logPath: filepath.Join(t.TempDir(), "log.jsonl")}
	f.load(policyText)
	log := must(audit.Open(f.logPath, audit.NewRunID()))
	t.Cleanup(func() { log.Close() })
	keys := broker.New(broker.Config{Policy: f.policy.Load(), Environ: []string{"REAL_KEY=" + secretKey}})
	config := proxy.Config{Policy: f.policy.Load, Record: log.Write, Broker: keys}
	if adjust != nil {
		adjust(&config)
	}
	f.proxy, f.placeholder = must(proxy.New(config)), keys.Placeholders()["API_KEY"]
	t.Cleanup(func() { f.proxy.Close() })
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = f.proxy.Serve(listener) }()
	f.address = listener.Addr().String()

	roots := x509.NewCertPool()
	roots.AddCert(f.origin.Certificate())
	roots.AppendCertsFromPEM(f.proxy.CA())
	f.client = &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyURL(&url.URL{Host: f.address}), TLSClientConfig: &tls.Config{RootCAs: roots}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	t.Cleanup(f.client.CloseIdleConnections)
	return f
}

// load makes text the current policy, with the servers' certificate as a trusted root.
func (f *fixture) load(text string) {
	roots := filepath.Join(f.TempDir(), "roots.pem")
	must(0, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.origin.Certificate().Raw}), 0o600))
	text = strings.NewReplacer("ORIGIN", f.origin.Listener.Addr().String(), "OTHER", f.other.Listener.Addr().String()).Replace(text)
	f.policy.Store(loadPolicy(fmt.Sprintf("%s\nupstream { ca_files = [%q] }\n", text, roots), f.policy.Load()))
}

func loadPolicy(text string, running *policy.Policy) *policy.Policy {
	path := filepath.Join(os.TempDir(), "policy.hcl") // never read
	return must(policy.Load(policy.Config{
		Files: []policy.File{{Layer: policy.User, Path: path}}, Contents: map[string]string{path: text}, Running: running,
	}))
}

// A reply is what the client got. If the proxy refused the CONNECT, the status is 0 and the body is the error.
type reply struct {
	status int
	header http.Header
	body   string
}

// get sends a GET through the proxy, with key as a bearer token unless it is empty.
func (f *fixture) get(address, key string) reply {
	r := must(http.NewRequest(http.MethodGet, address, nil))
	if key != "" {
		r.Header.Set("Authorization", "Bearer "+key)
	}
	resp, err := f.client.Do(r)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer resp.Body.Close()
	return reply{resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))}
}

func (f *fixture) want(got reply, status int, words string) {
	f.Helper()
	if got.status != status || !strings.Contains(got.body, words) {
		f.Errorf("got %d %q, want %d with %q", got.status, got.body, status, words)
	}
}

// wantLog stops the proxy and compares each event's kind, decision, reason and credential with a line of want.
func (f *fixture) wantLog(want ...string) []audit.Event {
	f.Helper()
	f.client.CloseIdleConnections()
	f.proxy.Close()
	file := must(os.Open(f.logPath))
	defer file.Close()
	var events []audit.Event
	var got []string
	for record, err := range audit.Read(file) {
		e := must(record, err).Event
		events = append(events, e)
		got = append(got, strings.Join(strings.Fields(fmt.Sprintln(e.Kind, e.Decision, e.Reason, e.Credential)), " "))
	}
	// A result is logged after the client has its reply, so it may follow the next decision.
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		f.Fatalf("the log has %q, want %q", got, want)
	}
	if strings.Contains(string(must(os.ReadFile(f.logPath))), secretKey) {
		f.Error("the log has the secret")
	}
	return events
}

func TestAnAllowedConnectionIsTunnelled(t *testing.T) {
	f := newFixture(t, allowPolicy, nil)
	// Without the proxy's CA, only an untouched handshake can succeed.
	f.client.Transport.(*http.Transport).TLSClientConfig = f.origin.Client().Transport.(*http.Transport).TLSClientConfig
	f.want(f.get(f.origin.URL, ""), http.StatusOK, "hello")
	events := f.wantLog("connect allow rule", "result")
	if result := events[1]; result.Of != events[0].Seq || result.Sent == 0 || result.Received == 0 {
		t.Errorf("the result is %+v", result)
	}
}

func TestAWebSocketsBytesAreCounted(t *testing.T) {
	f := newFixture(t, `allow "origin" {
		hosts = ["ORIGIN"]
		paths = ["/v1/**"]
	}`, nil)
	r := must(http.NewRequest(http.MethodGet, f.origin.URL+"/v1/socket", nil))
	r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	resp, err := f.client.Do(r)
	must(0, err)
	must(io.WriteString(resp.Body.(io.Writer), "hi"))
	must(io.ReadAll(resp.Body))
	resp.Body.Close()
	events := f.wantLog("connect allow rule", "http allow rule", "result")
	if result := events[2]; result.Sent != 2 || result.Received != 5 {
		t.Errorf("the result is %+v", result)
	}
}

func TestARefusedConnectionIsNeverDialled(t *testing.T) {
	f := newFixture(t, allowPolicy, nil)
	f.want(f.get(f.other.URL, ""), 0, "postern blocked")
	f.want(f.get(f.origin.URL, ""), http.StatusOK, "hello")
	f.wantLog("connect deny no-rule", "connect allow rule", "result")
	if refused, allowed := f.other.connections.Load(), f.origin.connections.Load(); refused != 0 || allowed != 1 {
		t.Errorf("the refused server got %d connections, and the allowed one %d", refused, allowed)
	}
}

func TestARequestInScopeGetsTheSecret(t *testing.T) {
	f := newFixture(t, credentialPolicy, nil)
	f.want(f.get(f.origin.URL+"/v1/models", f.placeholder), http.StatusOK, "hello")
	if got := f.origin.lastKey.Load(); got != "Bearer "+secretKey {
		t.Errorf("the server got %q", got)
	}
	events := f.wantLog("connect allow rule", "http allow rule api", "result")
	if connection, request, result := events[0], events[1], events[2]; request.Conn != connection.Seq || result.Of != request.Seq {
		t.Errorf("the events are not linked: %+v", events)
	}
}

func TestARequestOutOfScopeGetsNoSecret(t *testing.T) {
	f := newFixture(t, credentialPolicy+`allow "docs" {
		hosts = ["ORIGIN"]
		paths = ["/docs"]
	}`, nil)
	f.want(f.get(f.origin.URL+"/docs", f.placeholder), http.StatusOK, "hello")
	if got := f.origin.lastKey.Load(); got != "" {
		t.Errorf("the server got %q", got)
	}
	f.want(f.get(f.origin.URL+"/admin", f.placeholder), http.StatusForbidden, "postern: blocked GET")
	f.wantLog("connect allow rule", "http allow rule", "result", "http deny no-rule")
}

func TestAnEchoedSecretIsScrubbed(t *testing.T) {
	f := newFixture(t, credentialPolicy, nil)
	got := f.get(f.origin.URL+"/v1/echo", f.placeholder)
	if want := "Bearer " + f.placeholder; got.body != want || got.header.Get("X-Key") != want {
		t.Errorf("the client got %+v", got)
	}
	if echoed := f.origin.lastKey.Load(); echoed != "Bearer "+secretKey {
		t.Errorf("control: the server echoed %q", echoed)
	}
}

func TestARedirectLosesTheCredential(t *testing.T) {
	f := newFixture(t, credentialPolicy+`allow "other" {
		hosts = ["OTHER"]
		paths = ["/v1/file"]
	}`, nil)
	redirectTo := func(address string) string {
		return f.get(f.origin.URL+"/v1/redirect?to="+address, f.placeholder).header.Get("Location")
	}
	location := redirectTo(f.other.URL + "/v1/file")
	f.want(f.get(location, ""), http.StatusOK, "hello")
	if first, second := f.origin.lastKey.Load(), f.other.lastKey.Load(); first != "Bearer "+secretKey || second != "" {
		t.Errorf("the first server got %q, and the second %q", first, second)
	}
	f.want(f.get(location, f.placeholder), http.StatusForbidden, "not for this host")
	// A redirect opens its URL, but the address guard still applies.
	f.want(f.get(redirectTo(f.other.URL+"/v1/other"), ""), http.StatusForbidden, "loopback address")
}

func TestARequestWaitsForApproval(t *testing.T) {
	for _, c := range []struct {
		answer      audit.Decision
		reason      audit.Reason
		status      int
		connections int32
		log         []string
	}{
		{audit.Allow, audit.Approved, http.StatusOK, 1, []string{"connect allow rule", "http allow approved api", "result"}},
		{audit.Deny, audit.Rejected, http.StatusForbidden, 0, []string{"connect allow rule", "http deny rejected api"}},
	} {
		t.Run(string(c.reason), func(t *testing.T) {
			asked, answered := make(chan audit.Event), make(chan struct{})
			f := newFixture(t, credentialPolicy+`ask "all" { hosts = ["ORIGIN"] }`, func(config *proxy.Config) {
				config.Ask = func(_ context.Context, e audit.Event, _ func() policy.Decision) audit.Event {
					asked <- e
					<-answered
					e.Decision, e.Reason = c.answer, c.reason
					return e
				}
			})
			var client sync.WaitGroup
			client.Go(func() { f.want(f.get(f.origin.URL+"/v1/deploy", f.placeholder), c.status, "") })
			if e := <-asked; e.Path != "/v1/deploy" || e.Credential != "api" || f.origin.connections.Load() != 0 {
				t.Errorf("the question is %+v, after %d connections", e, f.origin.connections.Load())
			}
			close(answered)
			client.Wait()
			if f.wantLog(c.log...); f.origin.connections.Load() != c.connections {
				t.Errorf("the server got %d connections", f.origin.connections.Load())
			}
		})
	}
}

// forTunnelAndRequest runs test for a tunnel and for an inspected request.
// kind is that of the decision that lets the first byte go upstream.
func forTunnelAndRequest(t *testing.T, test func(t *testing.T, policyText string, kind audit.Kind)) {
	t.Run("tunnel", func(t *testing.T) { test(t, allowPolicy, audit.Connect) })
	t.Run("request", func(t *testing.T) { test(t, credentialPolicy, audit.HTTP) })
}

func TestTheDecisionIsLoggedBeforeTheDial(t *testing.T) {
	forTunnelAndRequest(t, func(t *testing.T, policyText string, kind audit.Kind) {
		var logged, dialled atomic.Bool
		f := newFixture(t, policyText, func(config *proxy.Config) {
			write := config.Record
			config.Record = func(e audit.Event) (uint64, error) {
				defer logged.CompareAndSwap(false, e.Kind == kind)
				return write(e)
			}
			// The dialer calls this just before it connects to a local address.
			config.Reserved = func(uint16) bool {
				if dialled.Store(true); !logged.Load() {
					t.Error("the dial came first")
				}
				return false
			}
		})
		if f.want(f.get(f.origin.URL+"/v1/models", f.placeholder), http.StatusOK, "hello"); !dialled.Load() {
			t.Error("control: the dial went unseen")
		}
	})
}

func TestNothingIsSentWhileTheLogFails(t *testing.T) {
	forTunnelAndRequest(t, func(t *testing.T, policyText string, kind audit.Kind) {
		var repaired atomic.Bool
		f := newFixture(t, policyText, func(config *proxy.Config) {
			write := config.Record
			config.Record = func(e audit.Event) (uint64, error) {
				if e.Kind == kind && !repaired.Load() {
					return 0, errors.New("the disk is full")
				}
				return write(e)
			}
		})
		if got := f.get(f.origin.URL+"/v1/models", f.placeholder); !strings.Contains(got.body, "can't write its log") || f.origin.connections.Load() != 0 {
			t.Errorf("the client got %+v, and the server %d connections", got, f.origin.connections.Load())
		}
		repaired.Store(true)
		f.want(f.get(f.origin.URL+"/v1/models", f.placeholder), http.StatusOK, "hello")
	})
}

func TestRecheckEndsWhatThePolicyNoLongerAllows(t *testing.T) {
	forTunnelAndRequest(t, func(t *testing.T, policyText string, _ audit.Kind) {
		f := newFixture(t, policyText, nil)
		f.client.Timeout = time.Minute
		resp, err := f.client.Get(f.origin.URL + "/v1/stream")
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		f.load(policyText + "\n" + `deny "origin" { hosts = ["ORIGIN"] }`)
		f.proxy.Recheck()
		if _, err := io.ReadAll(resp.Body); err == nil || os.IsTimeout(err) {
			t.Errorf("the stream ended with %v", err)
		}
	})
}
