//go:build linux

package fleet

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// makeCA makes a CA in ~/ca, and the gateway's own certificate.
func makeCA(w *e2e.World) {
	w.Helper()
	w.Write("~/keys/.keep", "")
	w.Postern("ca", "init", "--dir", w.Path("~/ca")).Succeeds()
	w.Postern("ca", "server", "--dir", w.Path("~/ca"), "gateway.test", "localhost", "127.0.0.1").Succeeds()
}

// clientCert issues ~/keys/NAME.pem, and returns the flags with which curl shows it.
func clientCert(w *e2e.World, name string, flags ...string) string {
	w.Helper()
	prefix := w.Path("~/keys/" + name)
	w.Postern(append([]string{"ca", "client", name, "--dir", w.Path("~/ca"), "--out", prefix}, flags...)...).Succeeds()
	return fmt.Sprintf("--proxy-cert %s.pem --proxy-key %[1]s.key ", prefix)
}

// A liveGateway is a postern serve that is ready.
type liveGateway struct {
	*e2e.Process
	addr, health, dns string
	log               string
	errors            string // the file that has its stderr
}

// newGateway starts one on free ports, with the CA of makeCA. Later flags win.
func newGateway(w *e2e.World, flags ...string) *liveGateway {
	w.Helper()
	return startGateway(w, func(log string) *exec.Cmd {
		return w.Command(slices.Concat(
			[]string{e2e.Binary(), "serve", "--listen", "127.0.0.1:0", "--health", "127.0.0.1:0", "--ca", w.Path("~/ca"), "--log", log},
			[]string{"--policy", w.Path(e2e.UserPolicy)}, flags)...)
	})
}

func startGateway(w *e2e.World, command func(log string) *exec.Cmd) *liveGateway {
	w.Helper()
	name := "~/gateways/" + rand.Text()[:8]
	g := &liveGateway{log: w.Path(name + ".jsonl"), errors: w.Path(name + ".stderr")}
	w.Write(g.errors, "")
	cmd := command(g.log)
	cmd.Cancel, cmd.WaitDelay = nil, 0 // it lasts through many steps, each with its own time limit
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `exec "$@" 2>"$0"`, g.errors}, cmd.Args...)
	g.Process = w.Start(cmd)
	w.Cleanup(func() { _ = cmd.Process.Kill() })
	find := func(what string) string {
		if m := regexp.MustCompile(`postern: ` + what + ` on (\S+)\n`).FindStringSubmatch(w.Read(g.errors)); m != nil {
			return m[1]
		}
		return ""
	}
	w.Eventually("the gateway listens", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid))
		if strings.Contains(string(stat), ") Z ") {
			w.Fatalf("the gateway has ended:\n%s", w.Read(g.errors))
		}
		return find("listening") != ""
	})
	g.addr, g.health, g.dns = find("listening"), find("health and metrics"), find("DNS")
	return g
}

// curlLine is a command line that goes through the gateway.
func (g *liveGateway) curlLine(args string) string {
	return fmt.Sprintf("curl -sS --proxy https://%s --proxy-cacert ~/ca/identity.pem --cacert ~/keys/roots.pem %s", g.addr, args)
}

func (g *liveGateway) curl(args string) e2e.Result {
	g.Helper()
	g.trustRoots()
	return g.Outside(g.curlLine(args))
}

// trustRoots writes the roots of both inspected and tunnelled hosts to ~/keys/roots.pem.
func (g *liveGateway) trustRoots() {
	if _, err := os.Stat(g.Path("~/keys/roots.pem")); err != nil {
		g.Write("~/keys/roots.pem", g.Read("~/ca/inspection.pem")+string(g.Net.CA()))
	}
}

// ask gets a path of the health port, and prints the status after the body.
func (g *liveGateway) ask(path string) e2e.Result {
	g.Helper()
	return g.Outside("curl -sS -w '%{http_code}' http://" + g.health + path)
}

// stop drains it.
func (g *liveGateway) stop() e2e.Result {
	g.Helper()
	g.Must(g.Cmd.Process.Signal(syscall.SIGTERM))
	return g.ended()
}

func (g *liveGateway) ended() e2e.Result {
	g.Helper()
	defer time.AfterFunc(e2e.Timeout, func() { _ = g.Cmd.Process.Kill() }).Stop()
	r := g.Wait()
	if r.Stderr = g.Read(g.errors); strings.Contains(r.Stderr, "DATA RACE") {
		g.Errorf("%s", r.Stderr)
	}
	return r
}

// records returns the whole lines of its log that pass the test.
func (g *liveGateway) records(test func(audit.Event) bool) (events []audit.Event) {
	for rec, err := range audit.Read(strings.NewReader(g.Read(g.log))) {
		if err == nil && test(rec.Event) {
			events = append(events, rec.Event)
		}
	}
	return events
}

// A proxyLine is one connection to a gateway, on which a test writes requests itself.
type proxyLine struct {
	*liveGateway
	conn    *tls.Conn
	answers *bufio.Reader
}

// dial shows the certificate of clientCert, unless name is empty.
func (g *liveGateway) dial(name string) proxyLine {
	g.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "gateway.test"}
	config.RootCAs.AppendCertsFromPEM([]byte(g.Read("~/ca/identity.pem")))
	if name != "" {
		pair, err := tls.LoadX509KeyPair(g.Path("~/keys/"+name+".pem"), g.Path("~/keys/"+name+".key"))
		g.Must(err)
		config.Certificates = []tls.Certificate{pair}
	}
	socket, err := g.Net.DialNear(g.addr)
	g.Must(err)
	g.Cleanup(func() { socket.Close() })
	g.Must(socket.SetDeadline(time.Now().Add(e2e.Timeout)))
	conn := tls.Client(socket, config)
	return proxyLine{g, conn, bufio.NewReader(conn)}
}

// get returns the status and the body. The token may be empty.
func (l proxyLine) get(url, token string) string {
	l.Helper()
	if token != "" {
		token = "Proxy-Authorization: Bearer " + token + "\r\n"
	}
	_, err := fmt.Fprintf(l.conn, "GET %s HTTP/1.1\r\nHost: any\r\n%s\r\n", url, token)
	l.Must(err)
	resp, err := http.ReadResponse(l.answers, nil)
	l.Must(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	l.Must(err)
	return fmt.Sprintf("%d %s", resp.StatusCode, body)
}

// wantClosed waits until the gateway hangs up.
func (l proxyLine) wantClosed() {
	l.Helper()
	if _, err := l.answers.ReadByte(); err == nil || os.IsTimeout(err) {
		l.Errorf("the connection is still open: %v", err)
	}
}

// A tokenIssuer is an OpenID Connect issuer at tokenIssuerURL.
type tokenIssuer struct {
	w   *e2e.World
	key *ecdsa.PrivateKey

	mu      sync.Mutex
	fetches []string // the Authorization of each request for the keys
}

const tokenIssuerURL = "https://issuer.test"

func newIssuer(w *e2e.World) *tokenIssuer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.Must(err)
	i := &tokenIssuer{w: w, key: key}
	w.Net.Mux.HandleFunc("issuer.test/.well-known/openid-configuration", func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(rw, `{"issuer": %q, "jwks_uri": "%[1]s/keys"}`, tokenIssuerURL)
	})
	w.Net.Mux.HandleFunc("issuer.test/keys", func(rw http.ResponseWriter, r *http.Request) {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.fetches = append(i.fetches, r.Header.Get("Authorization"))
		fmt.Fprint(rw, i.keySet())
	})
	return i
}

func (i *tokenIssuer) keySet() string {
	text, _ := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: &i.key.PublicKey, KeyID: "one", Use: "sig"}}})
	return string(text)
}

// token is for the audience "postern" and lasts an hour, unless claims say otherwise.
func (i *tokenIssuer) token(claims map[string]any) string {
	all := map[string]any{"iss": tokenIssuerURL, "aud": "postern", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	payload, err := json.Marshal(all)
	i.w.Must(err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: jose.JSONWebKey{Key: i.key, KeyID: "one"}}, nil)
	i.w.Must(err)
	signed, err := signer.Sign(payload)
	i.w.Must(err)
	text, err := signed.CompactSerialize()
	i.w.Must(err)
	return text
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}
