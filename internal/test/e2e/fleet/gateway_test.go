//go:build linux

package fleet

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
	"github.com/postern/postern/internal/test/e2e"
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
	g.Eventually(fmt.Sprintf("the gateway's log has %q, %s, %q", client, reason, words), func() bool {
		return g.records(func(e audit.Event) bool {
			return e.Client == client && e.Reason == reason && strings.Contains(e.Message, words)
		}) != nil
	})
}

func TestGatewayKnowsClientsByCertificate(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		makeCA(w)
		other := w.Path("~/other-ca")
		w.Postern("ca", "init", "--dir", other).Succeeds()
		w.Policy(forEveryClient + byCertificate("alice", `allow "own" { hosts = ["alice.test"] }`) + `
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
		g := newGateway(w)
		alice, mesh := clientCert(w, "alice"), clientCert(w, "job", "--dir", other, "--uri", "spiffe://corp/ci/7")
		g.curl(alice + "https://alice.test/ http://alice.test/ https://open.test/").Prints("hello from alice.test\nhello from alice.test\nhello from open.test")
		g.curl(mesh + "https://open.test/").Prints("hello from open.test")
		g.curl(mesh+"http://alice.test/").Says("no rule allows it", "it knows you as mesh").Omits("postern allow")

		g.curl("http://open.test/ -i").Says("407", "Proxy-Authenticate: Basic", "needs a client certificate")
		g.curl("https://open.test/").Fails().Says("407")
		g.curl(clientCert(w, "bob") + "http://open.test/").Says(`no client block matches the certificate of "bob"`)
		g.curl(clientCert(w, "twin") + "http://open.test/").Says("more than one client block").Omits("twin-1")
		g.curl(clientCert(w, "alice", "--dir", other) + "http://open.test/").Says("no client block matches")
		g.curl(clientCert(w, "own-job", "--uri", "spiffe://corp/ci/7") + "http://open.test/").Says("no client block matches")
		g.curl("--proxy-cert ~/ca/gateway.pem --proxy-key ~/ca/gateway.key http://open.test/").Says("no known CA has issued for a client")
		// Whoever has a replica's files can sign with the root for inspection, and gains no identity by it.
		w.Outside("mkdir ~/replica; cp -p ~/ca/inspection.pem ~/replica/identity.pem; cp -p ~/ca/inspection.key ~/replica/identity.key").Succeeds()
		g.curl(clientCert(w, "alice", "--dir", w.Path("~/replica")) + "http://open.test/").Says("no known CA has issued for a client")
		w.Outside("curl -sS -x http://" + g.addr + " http://open.test/").Says("must begin with https://")

		g.stop().Succeeds()
		g.wantLogged("", audit.Unidentified, "twin-1, twin-2")
		if n := len(w.Net.Requests()); n != 4 {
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
	w := e2e.NewWorld(t, false)
	makeCA(w)
	issuer := newIssuer(w)
	w.Write("~/keys/jwks.json", issuer.keySet())
	w.Write("~/keys/cluster.pem", string(w.Net.CA()))
	w.Write("~/keys/bearer", "the-gateways-own-token")
	w.Policy(forEveryClient + byToken("ci", `claims = { repository = "corp/*", "kubernetes.io/namespace" = "agents" }
		ca_file = "~/keys/cluster.pem"
		token = file("~/keys/bearer")`) + byToken("offline", `jwks_file = "~/keys/jwks.json"`))
	g := newGateway(w)
	claims := func(name string, value any) map[string]any {
		all := map[string]any{"sub": "ci", "repository": "corp/app", "kubernetes.io": map[string]string{"namespace": "agents"}}
		all[name] = value
		return all
	}
	good := issuer.token(claims("aud", []string{"other", "postern"}))
	g.curl("--proxy-user x:" + good + " https://open.test/ http://open.test/").Prints("hello from open.test\nhello from open.test")
	g.curl("--proxy-header 'Proxy-Authorization: Bearer " + good + "' https://open.test/").Prints("hello from open.test")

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
	g.curl("--proxy-user x:" + offline + " https://open.test/").Prints("hello from open.test")

	// Within the leeway for clocks a token still counts, and its connection is not kept.
	line := g.dial("")
	if got := line.get("http://open.test/", issuer.token(claims("exp", time.Now().Unix()))); !strings.HasPrefix(got, "200") {
		t.Errorf("a token at its expiry got %s", got)
	}
	line.wantClosed()

	signature := good[strings.LastIndexByte(good, '.'):]
	g.stop().Succeeds().Omits(signature)
	if strings.Contains(w.Read(g.log), signature) {
		t.Error("the token is in the log")
	}
	for _, r := range w.Net.Requests() {
		if r.Header["Proxy-Authorization"] != nil || (r.Header.Get("Authorization") == "Bearer the-gateways-own-token") != (r.Host == "issuer.test") {
			t.Errorf("%s got %v", r.Host, r.Header)
		}
	}
}

func TestGatewayKnowsClientsByUnixPeer(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		makeCA(w)
		uid, socket := strings.TrimSpace(w.Outside("id -u").Stdout), w.Path("~/keys/door")
		blocks := func(uid string) string {
			return "client \"local\" {\n peer { users = [\"" + uid + "\"] }\n allow \"own\" { hosts = [\"local.test\"] }\n}\n" + byCertificate("alice", "")
		}
		w.Policy(blocks(uid))
		g := newGateway(w, "--socket", socket, "--socket-mode", "0660")
		if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o660 {
			w.Errorf("the socket is %v, %v", info, err)
		}
		get := "curl -sS --unix-socket " + socket
		w.Outside(get + " http://local.test/ https://local.test/").Prints("hello from local.test\nhello from local.test")
		alice := clientCert(w, "alice")
		g.curl(alice + "http://local.test/").Says("no rule allows it")

		// The sandbox API tells each client of its own refusals alone.
		w.Outside(get + " http://postern.invalid/why").Prints("nothing was blocked")
		g.curl(alice + "http://postern.invalid/why").Says("local.test")

		w.Policy(blocks(uid + "1"))
		w.Eventually("the uid is refused", func() bool {
			return w.Outside(get + " http://local.test/").Shows("no client block matches the uid " + uid)
		})
		g.stop().Succeeds()
	})
}

func TestGatewayKeepsClientsCredentialsApart(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Env = append(w.Env, "KEY_A=the-key-of-alice", "KEY_B=the-key-of-bob")
	w.Policy(`allow "api" { hosts = [".api.test"] }` + "\n" + byCertificate("alice", keyFor("KEY_A")) + byCertificate("bob", keyFor("KEY_B")) + byCertificate("carol", ""))
	seen := make(chan [3]string, 200)
	w.Net.Mux.HandleFunc("/as/{who}/", func(rw http.ResponseWriter, r *http.Request) {
		seen <- [3]string{r.PathValue("who"), r.Header.Get("Authorization"), r.RemoteAddr}
		fmt.Fprintln(rw, r.Header.Get("Authorization"))
	})
	g := newGateway(w)
	g.trustRoots()
	var script strings.Builder
	for _, who := range []string{"alice", "bob", "carol"} {
		certificate := clientCert(w, who)
		for _, host := range []string{"api.test", "h1.api.test"} {
			get := g.curlLine(certificate + fmt.Sprintf("'https://%s/as/%s/[1-10]'", host, who))
			fmt.Fprintf(&script, "(%s; %[1]s) &\n", get)
		}
	}
	w.Outside(script.String() + "wait").Succeeds().Omits("the-key-of")
	g.stop().Succeeds()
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
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Policy(forEveryClient + byCertificate("narrow", "connections = 1") + byCertificate("slow", `rate = "3/h"`) + byCertificate("free", ""))
	g := newGateway(w)
	narrow, slow, free := clientCert(w, "narrow"), clientCert(w, "slow"), clientCert(w, "free")
	held := g.dial("narrow")
	held.get("http://open.test/", "")
	g.dial("free").get("http://open.test/", "")
	g.curl(narrow+"-i http://open.test/").Says("429", "client narrow may have 1 connection open")
	g.ask("/metrics").Says(`postern_connections{client="narrow"} 1`)
	held.conn.Close()
	w.Eventually("there is room again", func() bool { return g.curl(narrow + "http://open.test/").Shows("hello") })

	g.curl(slow + "https://open.test/ 'http://open.test/[1-2]'").Prints(strings.TrimSpace(strings.Repeat("hello from open.test\n", 3)))
	g.curl(slow+"-i http://open.test/").Says("429", "Retry-After", "client slow may make 3 requests in 1h")
	g.curl(slow + "https://open.test/").Fails().Says("429")
	g.curl(free + "'http://open.test/[1-5]'").Prints(strings.TrimSpace(strings.Repeat("hello from open.test\n", 5)))
	g.ask("/metrics").Says(
		`postern_decisions_total{client="slow",kind="http",decision="deny",reason="rate"} 1`,
		`postern_decisions_total{client="free",kind="http",decision="allow",reason="rule"} 6`,
		`postern_request_duration_seconds_bucket{client="slow",le="+Inf"}`, "postern_ready 1",
	).Omits("open.test")
	g.Must(g.Cmd.Process.Signal(syscall.SIGINT))
	g.ended().Succeeds()
}

func TestGatewayIsOutOfItsClientsReach(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Net.Name("gateway.test", "203.0.113.9")
	w.Policy(byCertificate("alice", `
		allow "local" { hosts = ["localhost:*", "127.0.0.1:*"] }
		allow "looked-into" {
			hosts   = ["gateway.test", "other.test"]
			inspect = true
		}`))
	g := newGateway(w)
	alice := clientCert(w, "alice") + "--noproxy '' "
	neighbour := w.Net.ListenNear("tcp", "127.0.0.1:0")
	go func() { _ = http.Serve(neighbour, http.NotFoundHandler()) }()
	g.curl(alice + "http://" + neighbour.Addr().String()).Says("404 page not found")
	for _, own := range []string{g.health, g.addr, "localhost:" + portOf(g.health)} {
		g.curl(alice + "http://" + own + "/metrics").Says("postern's own page or port").Omits("postern_ready")
	}
	g.curl(alice + "https://other.test/").Prints("hello from other.test")
	g.curl(alice + "https://gateway.test/").Fails()
	g.wantLogged("alice", audit.Control, "no certificate is minted")
	g.stop().Succeeds()
}

func TestGatewayFollowsItsPolicy(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.ServeEndless()
	w.Env = append(w.Env, "KEY_A=the-key-of-alice", "KEY_B=the-key-of-bob")
	stays := forEveryClient + byCertificate("alice", keyFor("KEY_A"))
	w.Policy(stays + byCertificate("removed", "") + byCertificate("denied", "") + byCertificate("renamed", ""))
	g := newGateway(w)
	g.trustRoots()
	shells := map[string]e2e.Shell{}
	for _, who := range []string{"alice", "removed", "denied", "renamed"} {
		shells[who] = g.endless(clientCert(w, who), "https://open.test/endless")
	}
	w.Policy(stays + byCertificate("denied", `deny "now" { hosts = ["open.test"] }`) + byCertificate("bob", keyFor("KEY_B")) +
		"client \"renamed\" {\n certificate { names = [\"another\"] }\n}\n")
	for _, who := range []string{"removed", "denied", "renamed"} {
		shells[who].Do("wait $download").Fails()
	}
	shells["alice"].Do(`size=$(wc -c <$got); until test $(wc -c <$got) -gt $((size + 200)); do kill -0 $download || exit; sleep 0.01; done; kill $download`).Succeeds()
	g.curl(clientCert(w, "removed") + "http://open.test/").Says("no client block matches")
	g.curl(clientCert(w, "alice") + "https://api.test/alice").Succeeds()
	g.curl(clientCert(w, "bob") + "https://api.test/bob").Succeeds()
	g.stop().Succeeds().Omits("needs a restart")
	var keys []string
	for _, r := range w.Net.Requests() {
		if r.Host == "api.test" {
			keys = append(keys, r.URI+" "+r.Header.Get("Authorization"))
		}
	}
	if !slices.Equal(keys, []string{"/alice Bearer the-key-of-alice", "/bob Bearer the-key-of-bob"}) {
		t.Errorf("after the reload, the origin got %q", keys)
	}
}

// endless returns a shell in which $download is writing to $got.
func (g *liveGateway) endless(flags, url string) e2e.Shell {
	g.Helper()
	shell := g.StartShellWith(g.Command("sh", "-c", e2e.ShellScript))
	shell.Do("got=$(mktemp ~/keys/got.XXXX); " + g.curlLine(flags+"-N -o $got "+url) + " 2>/dev/null & download=$!")
	shell.Do("until test -s $got; do kill -0 $download || break; sleep 0.01; done; test -s $got").Succeeds()
	return shell
}

func TestGatewayDrains(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.ServeEndless()
	w.Env = append(w.Env, "KEY_A=the-key-of-alice")
	w.Policy(forEveryClient + byCertificate("alice", keyFor("KEY_A")))
	arrived, finish := make(chan struct{}, 2), make(chan struct{})
	w.Net.Mux.HandleFunc("/slow", func(rw http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		select {
		case <-finish:
		case <-r.Context().Done():
		}
		fmt.Fprintln(rw, "finished")
	})
	g, alice := newGateway(w, "--drain", "1h"), clientCert(w, "alice")
	g.trustRoots()
	g.ask("/readyz").Prints("ready\n200")
	idle := g.dial("alice")
	idle.get("http://open.test/", "")
	var working []*e2e.Process
	for _, url := range []string{"https://api.test/slow", "https://open.test/slow"} {
		working = append(working, w.Start(w.Command("sh", "-c", g.curlLine(alice+url))))
		e2e.Receive(w, arrived)
	}
	w.Must(g.Cmd.Process.Signal(syscall.SIGTERM))
	idle.wantClosed()
	g.ask("/readyz").Prints("draining\n503")
	g.ask("/healthz").Prints("alive\n200")
	g.curl(alice + "http://open.test/").Exits(7)
	close(finish)
	for _, p := range working {
		p.Wait().Succeeds().Prints("finished")
	}
	g.ended().Succeeds()
	w.Postern("log", "verify", "--file", g.log).Succeeds()

	g = newGateway(w, "--drain", "100ms")
	shell := g.endless(alice, "https://open.test/endless")
	g.stop().Succeeds().Says("still open after 100ms")
	shell.Do("wait $download").Fails()
}

func TestTheGitHubActionsExampleTakesBothFormsOfSubject(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	issuer := newIssuer(w)
	example, err := os.ReadFile("../../../../examples/github-actions/gateway.hcl")
	w.Must(err)
	w.Write("~/keys/jwks.json", issuer.keySet())
	w.Policy(forEveryClient + strings.Replace(string(example), `"https://token.actions.githubusercontent.com"`,
		fmt.Sprintf("%q\njwks_file = \"~/keys/jwks.json\"", tokenIssuerURL), 1))
	g := newGateway(w)
	for _, c := range []struct{ claim, value, want string }{
		{"sub", "repo:example-org/app:ref:refs/heads/main", "200"},
		{"sub", "repo:example-org@987654/app@123456789:ref:refs/heads/main", "200"},
		{"repository_id", "1", "407"},
		{"repository_owner_id", "1", "407"},
		{"ref", "refs/heads/other", "407"},
		{"event_name", "pull_request_target", "407"},
	} {
		claims := map[string]any{
			"sub": "repo:example-org/app:ref:refs/heads/main", "repository_id": "123456789", "repository_owner_id": "987654",
			"ref": "refs/heads/main", "event_name": "workflow_dispatch",
		}
		claims[c.claim] = c.value
		if got := g.dial("").get("http://open.test/", issuer.token(claims)); !strings.HasPrefix(got, c.want) {
			t.Errorf("with %s = %s: want %s, got %s", c.claim, c.value, c.want, got)
		}
	}
}
