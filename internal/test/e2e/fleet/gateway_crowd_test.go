//go:build linux

package fleet

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const fewDescriptors = 128

// crampedGateway starts one that has only fewDescriptors.
func crampedGateway(w *e2e.World) *liveGateway {
	w.Helper()
	return startGateway(w, func(log string) *exec.Cmd {
		return w.Command("sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, fewDescriptors), "sh", e2e.Binary(), "serve", "--drain", "100ms",
			"--listen", "127.0.0.1:0", "--health", "127.0.0.1:0", "--dns", "127.0.0.1:0", "--ca", w.Path("~/ca"), "--log", log,
			"--policy", w.Path("~/.config/postern/policy.hcl"))
	})
}

func TestStrangersCannotUseUpTheGatewaysDescriptors(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Policy(forEveryClient + byCertificate("alice", ""))
	g, alice := crampedGateway(w), clientCert(w, "alice")
	for address, crowd := range map[string]int{g.health: fewDescriptors, g.dns: fewDescriptors, g.addr: fewDescriptors / 4} {
		for range crowd {
			silent, err := w.Net.DialNear(address)
			w.Must(err)
			w.Cleanup(func() { silent.Close() })
		}
	}
	g.curl(alice + "http://open.test/").Prints("hello from open.test")
	g.ask("/readyz").Prints("ready\n200")
	g.wantLogged("", audit.Unidentified, "too many others were waiting")
	g.stop().Succeeds()
}

func TestOneClientCannotUseUpTheGatewaysDescriptors(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.ServeEndless()
	w.Policy(forEveryClient + byCertificate("greedy", "") + byCertificate("multiplexed", "") + byCertificate("modest", ""))
	clientCert(w, "greedy")
	clientCert(w, "multiplexed")
	g, modest := crampedGateway(w), clientCert(w, "modest")
	const refusal = "has its share of the gateway's descriptors"

	// All of these requests are on one connection, and each has its own upstream.
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	line := g.dial("multiplexed")
	streams := &http.Transport{Protocols: protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return struct{ net.Conn }{line.conn}, nil // which hides its TLS from the transport
	}}
	for i := 0; ; i++ {
		resp, err := (&http.Client{Transport: streams}).Get("http://open.test/endless")
		w.Must(err)
		w.Cleanup(func() { resp.Body.Close() })
		if resp.StatusCode != http.StatusOK || i == fewDescriptors {
			if body, _ := io.ReadAll(io.LimitReader(resp.Body, 200)); resp.StatusCode != http.StatusTooManyRequests || !strings.Contains(string(body), refusal) {
				t.Fatalf("request %d got %s: %s", i, resp.Status, body)
			}
			break
		}
	}

	var held []*tls.Conn
	for answer := ""; !strings.Contains(answer, refusal); {
		line := g.dial("greedy")
		if held, answer = append(held, line.conn), line.get("http://open.test/", ""); len(held) > fewDescriptors {
			t.Fatalf("connection %d got %s", len(held), answer)
		}
	}
	g.curl(modest + "http://open.test/").Prints("hello from open.test")
	for _, conn := range held {
		conn.Close()
	}
	greedy := clientCert(w, "greedy")
	w.Eventually("there is room again", func() bool { return g.curl(greedy + "http://open.test/").Shows("hello") })
	g.stop().Succeeds()
}

func TestGatewayServesNoOldProofWhileItFetchesNewKeys(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	token := newIssuer(w).token(map[string]any{"sub": "runner"})
	fetching := make(chan struct{}, 1)
	w.Net.Mux.HandleFunc("issuer.test/other-keys", func(_ http.ResponseWriter, _ *http.Request) {
		select {
		case fetching <- struct{}{}:
		default:
		}
		time.Sleep(time.Second) // a slow issuer, with no key in the end
	})
	w.Policy(forEveryClient + byToken("runner", ""))
	g := newGateway(w)
	line := g.dial("")
	if answer := line.get("http://open.test/before", token); !strings.HasPrefix(answer, "200") {
		t.Fatalf("got %s", answer)
	}
	w.Policy(forEveryClient + byToken("runner", `jwks_url = "https://issuer.test/other-keys"`))
	e2e.Receive(w, fetching)
	fmt.Fprintf(line.conn, "GET http://open.test/after HTTP/1.1\r\nHost: any\r\nProxy-Authorization: Bearer %s\r\n\r\n", token)
	if status, _ := bufio.NewReader(line.conn).ReadString('\n'); strings.Contains(status, " 200 ") {
		t.Errorf("a token that the new keys have not signed got %s", status)
	}
	g.stop().Succeeds()
}

func TestGatewaysDeskTakesNoOrders(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Policy(byCertificate("alice", "") + byCertificate("bob", ""))
	g, alice, bob := newGateway(w), clientCert(w, "alice"), clientCert(w, "bob")
	g.curl(alice+`-i -d '{"tool": "Bash"}' http://postern.invalid/hook`).Succeeds().Says("404", "a gateway judges no tool calls")
	g.curl(alice+`-i -d '{"hosts": ["open.test"]}' http://postern.invalid/request`).Succeeds().Says("403", "takes no requests")
	g.curl(alice + "http://private.test/").Says("blocked")
	g.curl(alice + "http://postern.invalid/why").Says("private.test")
	g.curl(bob + "http://postern.invalid/why").Prints("nothing was blocked")
	g.stop().Succeeds().Omits("panic")
}

func TestEffectiveShowsHowALaptopLogsIn(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	clientCert(w, "laptop")
	w.Policy(`upstream {
		proxy         = "https://gateway.test:8443"
		token         = command("corp-login", "--password", "an-argument")
		certificate   = "~/keys/laptop.pem"
		key           = file("~/keys/laptop.key")
		proxy_ca_file = "~/ca/identity.pem"
	}`)
	r := w.Postern("check", "--effective").Succeeds()
	r.Omits("an-argument", "logs in to the proxy", "PRIVATE KEY")
	text := strings.Join(strings.Fields(r.Stdout), " ")
	for _, want := range []string{
		`:3 shows the gateway the token command("corp-login`, ":4 shows the gateway the certificate ~/keys/laptop.pem",
		":5 takes that certificate's key from file(", ":6 trusts, for the proxy's own certificate, only ~/ca/identity.pem",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in\n%s", want, r.Stdout)
		}
	}
}
