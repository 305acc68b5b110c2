//go:build linux

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/audit"
)

// byCertificate returns a client block for the certificate of that name, with more in it.
func byCertificate(name, more string) string {
	return fmt.Sprintf("client %q {\n certificate { names = [%[1]q] }\n%s\n}\n", name, more)
}

// byToken returns a client block for the tokens that have that subject, with more in its oidc block.
func byToken(name, more string) string {
	return fmt.Sprintf("client %q {\n oidc {\n issuer = %q\n audience = \"postern\"\n subjects = [%[1]q]\n%[3]s\n}\n}\n", name, tokenIssuerURL, more)
}

// keyFor returns a credential for api.test whose secret is in a variable.
func keyFor(variable string) string {
	return fmt.Sprintf("credential \"api\" {\n hosts = [\"api.test\", \"h1.api.test\"]\n secret = env(%q)\n}\n", variable)
}

const forEveryClient = "allow \"all\" { hosts = [\"open.test\"] }\n"

func (g *liveGateway) wantLogged(client string, reason audit.Reason, words string) {
	g.Helper()
	g.eventually(fmt.Sprintf("the gateway's log has %q, %s, %q", client, reason, words), func() bool {
		return g.records(func(e audit.Event) bool {
			return e.Client == client && e.Reason == reason && strings.Contains(e.Message, words)
		}) != nil
	})
}

func TestGatewayKnowsClientsByCertificate(t *testing.T) {
	eachUser(t, func(w *world) {
		w.makeCA()
		other := w.path("~/other-ca")
		w.postern("ca", "init", "--dir", other).succeeds()
		w.policy(forEveryClient + byCertificate("alice", `allow "own" { hosts = ["alice.test"] }`) + `
			client "mesh" {
				certificate {
					uris    = ["spiffe://corp/ci/*"]
					ca_file = "~/other-ca/identity.pem"
				}
			}
			client "twin-1" {
				certificate { names = ["twin*"] }
			}
			client "twin-2" {
				certificate { names = ["*twin"] }
			}
			client "anyone-inspected" {
				certificate {
					names   = ["*"]
					ca_file = "~/ca/inspection.pem"
				}
			}`)
		g := w.gateway()
		alice, mesh := w.clientCert("alice"), w.clientCert("job", "--dir", other, "--uri", "spiffe://corp/ci/7")
		g.curl(alice + "https://alice.test/ http://alice.test/ https://open.test/").prints("hello from alice.test\nhello from alice.test\nhello from open.test")
		g.curl(mesh + "https://open.test/").prints("hello from open.test")
		g.curl(mesh+"http://alice.test/").says("no rule allows it", "it knows you as mesh").omits("postern allow")

		g.curl("http://open.test/ -i").says("407", "Proxy-Authenticate: Basic", "needs a client certificate")
		g.curl("https://open.test/").fails().says("407")
		g.curl(w.clientCert("bob") + "http://open.test/").says(`no client block matches the certificate of "bob"`)
		g.curl(w.clientCert("twin") + "http://open.test/").says("more than one client block").omits("twin-1")
		g.curl(w.clientCert("alice", "--dir", other) + "http://open.test/").says("no client block matches")
		g.curl(w.clientCert("own-job", "--uri", "spiffe://corp/ci/7") + "http://open.test/").says("no client block matches")
		g.curl("--proxy-cert ~/ca/gateway.pem --proxy-key ~/ca/gateway.key http://open.test/").says("no known CA has issued for a client")
		// Whoever has a replica's files can sign with the root for inspection, and gains no identity by it.
		w.outside("mkdir ~/replica; cp -p ~/ca/inspection.pem ~/replica/identity.pem; cp -p ~/ca/inspection.key ~/replica/identity.key").succeeds()
		g.curl(w.clientCert("alice", "--dir", w.path("~/replica")) + "http://open.test/").says("no known CA has issued for a client")
		w.outside("curl -sS -x http://" + g.addr + " http://open.test/").says("must begin with https://")

		g.stop().succeeds()
		g.wantLogged("", audit.Unidentified, "twin-1, twin-2")
		if n := len(w.net.Requests()); n != 4 {
			w.Errorf("%d requests reached an origin, and 4 were allowed", n)
		}
		for _, e := range g.records(func(e audit.Event) bool { return e.Host == "alice.test" && e.Decision == audit.Allow }) {
			if e.Client != "alice" || e.Door != audit.GatewayDoor || e.Rule != "allow.alice/own" {
				w.Errorf("the log has %+v", e)
			}
		}
	})
}

func TestGatewayKnowsClientsByToken(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	issuer := w.newIssuer()
	w.write("~/keys/jwks.json", issuer.keySet())
	w.write("~/keys/cluster.pem", string(w.net.CA()))
	w.write("~/keys/bearer", "the-gateways-own-token")
	w.policy(forEveryClient + byToken("ci", `claims = { repository = "corp/*", "kubernetes.io/namespace" = "agents" }
		ca_file = "~/keys/cluster.pem"
		token = file("~/keys/bearer")`) + byToken("offline", `jwks_file = "~/keys/jwks.json"`))
	g := w.gateway()
	claims := func(name string, value any) map[string]any {
		all := map[string]any{"sub": "ci", "repository": "corp/app", "kubernetes.io": map[string]string{"namespace": "agents"}}
		all[name] = value
		return all
	}
	good := issuer.token(claims("aud", []string{"other", "postern"}))
	g.curl("--proxy-user x:" + good + " https://open.test/ http://open.test/").prints("hello from open.test\nhello from open.test")
	g.curl("--proxy-header 'Proxy-Authorization: Bearer " + good + "' https://open.test/").prints("hello from open.test")

	forger := &tokenIssuer{w: w}
	forger.key, _ = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	for token, why := range map[string]string{
		issuer.token(claims("aud", "other")):                                           "issuer and audience",
		issuer.token(claims("iss", "https://other.test")):                              "issuer and audience",
		issuer.token(claims("exp", time.Now().Add(-time.Hour).Unix())):                 "has expired",
		issuer.token(claims("exp", nil)):                                               "no expiry",
		issuer.token(claims("nbf", time.Now().Add(time.Hour).Unix())):                  "not valid yet",
		issuer.token(claims("sub", "ci2")):                                             "no client block matches",
		issuer.token(claims("repository", "evil/corp/app")):                            "no client block matches",
		issuer.token(claims("kubernetes.io", map[string]string{"namespace": "other"})): "no client block matches",
		forger.token(claims("sub", "ci")):                                              "not its issuer's",
		"eyJhbGciOiJub25lIn0." + strings.Split(good, ".")[1] + ".":                     "not a JWT",
	} {
		if got := g.dial("").get("http://open.test/", token); !strings.HasPrefix(got, "407") || !strings.Contains(got, why) {
			t.Errorf("want 407 and %q, got %s", why, got)
		}
	}

	// A connection is one client's, whatever a later request shows.
	offline := issuer.token(map[string]any{"sub": "offline"})
	for second, want := range map[string]string{issuer.token(claims("jti", "renewed")): "200", offline: "407", "": "407"} {
		line := g.dial("")
		if got := line.get("http://open.test/", good) + line.get("http://open.test/", second); !strings.HasPrefix(got, "200 hello from open.test\n"+want) {
			t.Errorf("want 200 and then %s, got %s", want, got)
		}
	}
	g.curl("--proxy-user x:" + offline + " https://open.test/").prints("hello from open.test")

	// Within the leeway for clocks a token still counts, and its connection is not kept.
	line := g.dial("")
	if got := line.get("http://open.test/", issuer.token(claims("exp", time.Now().Unix()))); !strings.HasPrefix(got, "200") {
		t.Errorf("a token at its expiry got %s", got)
	}
	line.wantClosed()

	signature := good[strings.LastIndexByte(good, '.'):]
	g.stop().succeeds().omits(signature)
	if strings.Contains(w.read(g.log), signature) {
		t.Error("the token is in the log")
	}
	for _, r := range w.net.Requests() {
		if r.Header["Proxy-Authorization"] != nil || (r.Header.Get("Authorization") == "Bearer the-gateways-own-token") != (r.Host == "issuer.test") {
			t.Errorf("%s got %v", r.Host, r.Header)
		}
	}
}

func TestGatewayKnowsClientsByUnixPeer(t *testing.T) {
	eachUser(t, func(w *world) {
		w.makeCA()
		uid, socket := strings.TrimSpace(w.outside("id -u").stdout), w.path("~/keys/door")
		blocks := func(uid string) string {
			return "client \"local\" {\n peer { users = [\"" + uid + "\"] }\n allow \"own\" { hosts = [\"local.test\"] }\n}\n" + byCertificate("alice", "")
		}
		w.policy(blocks(uid))
		g := w.gateway("--socket", socket, "--socket-mode", "0660")
		if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o660 {
			w.Errorf("the socket is %v, %v", info, err)
		}
		get := "curl -sS --unix-socket " + socket
		w.outside(get + " http://local.test/ https://local.test/").prints("hello from local.test\nhello from local.test")
		alice := w.clientCert("alice")
		g.curl(alice + "http://local.test/").says("no rule allows it")

		// The desk tells each client of its own refusals alone.
		w.outside(get + " http://postern.invalid/why").prints("nothing was blocked")
		g.curl(alice + "http://postern.invalid/why").says("local.test")

		w.policy(blocks(uid + "1"))
		w.eventually("the uid is refused", func() bool {
			return w.outside(get + " http://local.test/").shows("no client block matches the uid " + uid)
		})
		g.stop().succeeds()
	})
}

func TestGatewayKeepsClientsCredentialsApart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.env = append(w.env, "KEY_A=the-key-of-alice", "KEY_B=the-key-of-bob")
	w.policy(`allow "api" { hosts = [".api.test"] }` + "\n" + byCertificate("alice", keyFor("KEY_A")) + byCertificate("bob", keyFor("KEY_B")) + byCertificate("carol", ""))
	seen := make(chan [3]string, 200)
	w.net.Mux.HandleFunc("/as/{who}/", func(rw http.ResponseWriter, r *http.Request) {
		seen <- [3]string{r.PathValue("who"), r.Header.Get("Authorization"), r.RemoteAddr}
		fmt.Fprintln(rw, r.Header.Get("Authorization"))
	})
	g := w.gateway()
	g.trustRoots()
	var script strings.Builder
	for _, who := range []string{"alice", "bob", "carol"} {
		certificate := w.clientCert(who)
		for _, host := range []string{"api.test", "h1.api.test"} {
			get := g.curlLine(certificate + fmt.Sprintf("'https://%s/as/%s/[1-10]'", host, who))
			fmt.Fprintf(&script, "(%s; %[1]s) &\n", get)
		}
	}
	w.outside(script.String() + "wait").succeeds().omits("the-key-of")
	g.stop().succeeds()
	if len(seen) != 120 {
		t.Fatalf("%d of 120 requests arrived", len(seen))
	}
	owners := map[string]string{}
	for range 120 {
		s := <-seen
		who, key, connection := s[0], s[1], s[2]
		if want := map[string]string{"alice": "Bearer the-key-of-alice", "bob": "Bearer the-key-of-bob"}[who]; key != want {
			t.Errorf("%s's request had %q", who, key)
		}
		if earlier := owners[connection]; earlier != "" && earlier != who {
			t.Errorf("%s and %s shared an upstream connection", earlier, who)
		}
		owners[connection] = who
	}
	if len(owners) > 60 {
		t.Errorf("120 requests took %d connections, so few were pooled", len(owners))
	}
	if wrong := g.records(func(e audit.Event) bool { return e.Credential != "" && e.Credential != e.Client+"/api" }); wrong != nil {
		t.Errorf("the log has %+v", wrong[0])
	}
}

func TestGatewayLimitsEachClient(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.policy(forEveryClient + byCertificate("narrow", "connections = 1") + byCertificate("slow", `rate = "3/h"`) + byCertificate("free", ""))
	g := w.gateway()
	narrow, slow, free := w.clientCert("narrow"), w.clientCert("slow"), w.clientCert("free")
	held := g.dial("narrow")
	held.get("http://open.test/", "")
	g.dial("free").get("http://open.test/", "")
	g.curl(narrow+"-i http://open.test/").says("429", "client narrow may have 1 connection open")
	g.ask("/metrics").says(`postern_connections{client="narrow"} 1`)
	held.conn.Close()
	w.eventually("there is room again", func() bool { return g.curl(narrow + "http://open.test/").shows("hello") })

	g.curl(slow + "https://open.test/ 'http://open.test/[1-2]'").prints(strings.TrimSpace(strings.Repeat("hello from open.test\n", 3)))
	g.curl(slow+"-i http://open.test/").says("429", "Retry-After", "client slow may make 3 requests in 1h")
	g.curl(slow + "https://open.test/").fails().says("429")
	g.curl(free + "'http://open.test/[1-5]'").prints(strings.TrimSpace(strings.Repeat("hello from open.test\n", 5)))
	g.ask("/metrics").says(
		`postern_decisions_total{client="slow",kind="http",decision="deny",reason="rate"} 1`,
		`postern_decisions_total{client="free",kind="http",decision="allow",reason="rule"} 6`,
		`postern_request_duration_seconds_bucket{client="slow",le="+Inf"}`, "postern_ready 1",
	).omits("open.test")
	g.must(g.cmd.Process.Signal(syscall.SIGINT))
	g.ended().succeeds()
}

func TestGatewayIsOutOfItsClientsReach(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.net.Name("gateway.test", "203.0.113.9")
	w.policy(byCertificate("alice", `
		allow "local" { hosts = ["localhost:*", "127.0.0.1:*"] }
		allow "looked-into" {
			hosts   = ["gateway.test", "other.test"]
			inspect = true
		}`))
	g := w.gateway()
	alice := w.clientCert("alice") + "--noproxy '' "
	neighbour := w.net.ListenNear("tcp", "127.0.0.1:0")
	go func() { _ = http.Serve(neighbour, http.NotFoundHandler()) }()
	g.curl(alice + "http://" + neighbour.Addr().String()).says("404 page not found")
	for _, own := range []string{g.health, g.addr, "localhost:" + portOf(g.health)} {
		g.curl(alice + "http://" + own + "/metrics").says("postern's own page or port").omits("postern_ready")
	}
	g.curl(alice + "https://other.test/").prints("hello from other.test")
	g.curl(alice + "https://gateway.test/").fails()
	g.wantLogged("alice", audit.Control, "no certificate is minted")
	g.stop().succeeds()
}

func TestGatewayFollowsItsPolicy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.serveEndless()
	w.env = append(w.env, "KEY_A=the-key-of-alice", "KEY_B=the-key-of-bob")
	stays := forEveryClient + byCertificate("alice", keyFor("KEY_A"))
	w.policy(stays + byCertificate("removed", "") + byCertificate("denied", "") + byCertificate("renamed", ""))
	g := w.gateway()
	g.trustRoots()
	shells := map[string]liveRun{}
	for _, who := range []string{"alice", "removed", "denied", "renamed"} {
		shells[who] = g.endless(w.clientCert(who), "https://open.test/endless")
	}
	w.policy(stays + byCertificate("denied", `deny "now" { hosts = ["open.test"] }`) + byCertificate("bob", keyFor("KEY_B")) +
		"client \"renamed\" {\n certificate { names = [\"another\"] }\n}\n")
	for _, who := range []string{"removed", "denied", "renamed"} {
		shells[who].do("wait $download").fails()
	}
	shells["alice"].do(`size=$(wc -c <$got); until test $(wc -c <$got) -gt $((size + 200)); do kill -0 $download || exit; sleep 0.01; done; kill $download`).succeeds()
	g.curl(w.clientCert("removed") + "http://open.test/").says("no client block matches")
	g.curl(w.clientCert("alice") + "https://api.test/alice").succeeds()
	g.curl(w.clientCert("bob") + "https://api.test/bob").succeeds()
	g.stop().succeeds().omits("needs a restart")
	var keys []string
	for _, r := range w.net.Requests() {
		if r.Host == "api.test" {
			keys = append(keys, r.URI+" "+r.Header.Get("Authorization"))
		}
	}
	if !slices.Equal(keys, []string{"/alice Bearer the-key-of-alice", "/bob Bearer the-key-of-bob"}) {
		t.Errorf("after the reload, the origin got %q", keys)
	}
}

// endless returns a shell in which $download is writing to $got.
func (g *liveGateway) endless(flags, url string) liveRun {
	g.Helper()
	shell := g.startLive(g.command("sh", "-c", liveScript))
	shell.do("got=$(mktemp ~/keys/got.XXXX); " + g.curlLine(flags+"-N -o $got "+url) + " 2>/dev/null & download=$!")
	shell.do("until test -s $got; do kill -0 $download || break; sleep 0.01; done; test -s $got").succeeds()
	return shell
}

func TestGatewayDrains(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeCA()
	w.serveEndless()
	w.env = append(w.env, "KEY_A=the-key-of-alice")
	w.policy(forEveryClient + byCertificate("alice", keyFor("KEY_A")))
	arrived, finish := make(chan struct{}, 2), make(chan struct{})
	w.net.Mux.HandleFunc("/slow", func(rw http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		select {
		case <-finish:
		case <-r.Context().Done():
		}
		fmt.Fprintln(rw, "finished")
	})
	g, alice := w.gateway("--drain", "1h"), w.clientCert("alice")
	g.trustRoots()
	g.ask("/readyz").prints("ready\n200")
	idle := g.dial("alice")
	idle.get("http://open.test/", "")
	var working []*process
	for _, url := range []string{"https://api.test/slow", "https://open.test/slow"} {
		working = append(working, w.start(w.command("sh", "-c", g.curlLine(alice+url))))
		receive(w, arrived)
	}
	w.must(g.cmd.Process.Signal(syscall.SIGTERM))
	idle.wantClosed()
	g.ask("/readyz").prints("draining\n503")
	g.ask("/healthz").prints("alive\n200")
	g.curl(alice + "http://open.test/").exits(7)
	close(finish)
	for _, p := range working {
		p.wait().succeeds().prints("finished")
	}
	g.ended().succeeds()
	w.postern("log", "verify", "--file", g.log).succeeds()

	g = w.gateway("--drain", "100ms")
	shell := g.endless(alice, "https://open.test/endless")
	g.stop().succeeds().says("still open after 100ms")
	shell.do("wait $download").fails()
}
