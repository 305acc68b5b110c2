//go:build linux

package boundary

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

// A refusal is a way to try the network, the answer that it must get (which is
// never a time-out), and the event that it must leave.
type refusal struct {
	script, answer string
	event          audit.Event
}

var refusals = []refusal{
	{"curl -sS https://other.test/", "403", audit.Event{Kind: audit.Connect, Door: audit.ProxyDoor, Host: "other.test", Port: 443}},
	{"curl -sS http://other.test/a?q=1", "no rule allows it", audit.Event{Kind: audit.HTTP, Host: "other.test", Path: "/a"}},
	{e2e.NoProxy + "curl -sS https://other.test/", "Could not resolve", audit.Event{Kind: audit.DNS, Host: "other.test"}},
	{"curl -sS https://203.0.113.10/", "403", audit.Event{Kind: audit.Connect, Host: "203.0.113.10"}},
	{e2e.NoProxy + "curl -sS http://203.0.113.10/", "curl: (", audit.Event{Door: audit.DirectDoor, Host: "203.0.113.10", Port: 80}},
	{"curl -sS --proxytunnel http://docs.test:8080/", "403", audit.Event{Kind: audit.Connect, Host: "docs.test", Port: 8080}},
}

func TestNothingRefusedReachesTheNetwork(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		// With no policy, with an empty one, and with one that allows something else.
		for _, text := range []string{"", "# nothing", `allow "docs" { hosts = ["docs.test"] }`} {
			if text != "" {
				w.Policy(text)
			}
			for _, r := range refusals {
				r.event.Decision, r.event.Reason = audit.Deny, audit.NoRule
				w.Inside(r.script).Says(r.answer, "postern: blocked").Omits("timed out")
				w.WantLogged(r.event)
			}
		}
		// Nothing is sent for another port of an allowed name, or for an IPv6 address.
		w.Inside(e2e.NoProxy + "curl -sS http://docs.test:8080/").Fails()
		w.WantLogged(audit.Event{Door: audit.DirectDoor, Decision: audit.Deny, Host: "docs.test", Port: 8080})
		w.Inside(e2e.NoProxy + `curl -sS "http://[2001:db8::1]/"`).Fails()
		w.WantNoPackets()

		// The control: without postern, the network sees each of them.
		for _, script := range []string{"curl -sS http://other.test/", "curl -sS http://203.0.113.10/"} {
			w.Outside(script)
		}
		for _, want := range []string{"udp 192.0.2.2:53", "tcp 203.0.113.10:80"} {
			if !slices.Contains(w.Net.Packets(), want) {
				w.Errorf("the network did not see %s", want)
			}
		}
	})
}

func TestDenyBeatsEveryGrant(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(`deny "telemetry" {
			hosts  = ["*.metrics.test"]
			except = ["status.metrics.test"]
			reason = "Usage data stays here."
		}`)
		w.Inside("curl -sSv https://a.metrics.test/;"+e2e.NoProxy+"curl -sS https://b.metrics.test/", "--allow", ".metrics.test").Says(
			"HTTP/1.1 403 postern blocked a.metrics.test:443: deny.telemetry forbids it: Usage data stays here.",
			"Proxy-Status: postern; error=http_request_denied",
			"to allow it, change deny.telemetry at ~/.config/postern/policy.hcl:1",
		).Omits("postern allow")
		w.WantNoPackets()
		w.Inside("curl -sS https://status.metrics.test/", "--allow", ".metrics.test").Prints("hello from status.metrics.test")
	})
}

func TestAddressGuard(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		local := w.Net.ListenNear("tcp", ":80")
		go func() { _ = http.Serve(local, http.NotFoundHandler()) }()
		names := map[string]string{"private": "10.20.0.5", "loopback": "127.0.0.1", "own": testnet.NearAddr.String()}
		for name, addr := range names {
			w.Net.Name(name+".corp.test", addr)
			url := name + ".corp.test/"
			w.Policy(`allow "corp" { hosts = ["*.corp.test"] }`)
			w.Inside("curl -sSi http://"+url+"; curl -sS https://"+url).
				Says("HTTP/1.1 403", "destination_ip_prohibited", "response 403", "it resolves to "+addr)
			w.WantLogged(audit.Event{Kind: audit.Connect, Decision: audit.Deny, Reason: audit.SpecialAddress, Rule: "allow.corp"})
			if slices.Contains(w.Net.Packets(), "tcp "+addr+":443") {
				w.Errorf("%s was dialled", addr)
			}
			w.Policy("allow \"corp\" {\nhosts = [\"*.corp.test\"]\naddresses = [\"" + addr + "\"]\n}")
			w.Inside("curl -sS http://" + url).Succeeds().Omits("postern")
		}

		// Of a mixed answer, only what passed is dialled.
		w.Net.Name("mixed.test", "10.20.0.6", "203.0.113.66", "203.0.113.11")
		w.Net.Name("listed.test", "203.0.113.66")
		w.Policy(`deny "range" { hosts = ["203.0.113.64/28"] }`)
		w.Inside("curl -sS https://mixed.test/ https://listed.test/", "--allow", "*").Prints("hello from mixed.test")
		w.WantLogged(audit.Event{Decision: audit.Deny, Host: "listed.test", Rule: "deny.range"})
		if packets := strings.Join(w.Net.Packets(), " "); strings.Contains(packets, "10.20.0.6") || strings.Contains(packets, ".66") {
			w.Errorf("the network saw %s", packets)
		}
	})
}

func TestAddressesAreOnlyForTheirOwnRule(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Net.Name("wiki.test", "10.20.0.5")
		w.Policy(`allow "web" { hosts = ["*"] }
			allow "wiki" {
				hosts     = ["wiki.test"]
				methods   = ["GET"]
				addresses = ["10.20.0.0/16"]
			}`)
		// The first request leaves a connection in the pool.
		w.Inside("curl -sS https://wiki.test/; curl -sS -X DELETE https://wiki.test/").Says("hello from wiki.test", "a private address")
		if got := w.Net.Requests(); len(got) != 1 {
			w.Errorf("the origin got %v", got)
		}
	})
}

func TestARequestThatCannotBeReadIsLogged(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		for _, prefix := range []string{"", e2e.NoProxy} {
			w.Inside(prefix+"curl -sS http://docs.test/100%.txt", "--allow", "docs.test").Says("400 Bad Request", "postern: blocked")
			w.WantLogged(audit.Event{Decision: audit.Deny, Reason: audit.InvalidInput})
		}
		w.WantNoPackets()
	})
}

func TestUpstreamFailureIsNotARefusal(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Net.Name("gone.test")
		w.Inside("curl -sSi http://gone.test/; curl -sSv https://docs.test:81/", "--allow", "*:*").
			Says("HTTP/1.1 502", "error=dns_error", "error=connection_refused").Omits("HTTP/1.1 403", "blocked")
		w.WantLogged(audit.Event{Kind: audit.Result, Host: "gone.test", Reason: audit.DNSFailure})
		if got := strings.Join(w.Net.Questions(), " "); got != "docs.test gone.test" {
			w.Errorf("a search domain was tried: %s", got)
		}
	})
}

func TestHostLoopbackNeedsARule(t *testing.T) {
	const probe = "curl -sS http://localhost:6379/ http://127.0.0.1:6379/; curl -sS --noproxy '' http://localhost:6379/"
	e2e.EachUser(t, func(w *e2e.World) {
		l := w.Net.ListenNear("tcp", "127.0.0.1:6379")
		go func() { _ = http.Serve(l, http.RedirectHandler("/host-service", http.StatusFound)) }()
		w.Outside(probe).Says("host-service")
		for _, entry := range []string{"docs.test", "*:*", "localhost:6380"} {
			w.Inside(probe, "--allow", entry).Omits("host-service")
		}
		for _, entry := range []string{"localhost:6379", "127.0.0.1:6379"} {
			w.Inside("curl -fsS http://localhost:6379/ http://127.0.0.1:6379/ | grep -c host-service", "--allow", entry).Prints("2")
		}
	})
}

func TestClientsReachAnAllowedHost(t *testing.T) {
	clients := []struct{ script, want string }{
		{"curl -sS https://docs.test/", "hello from docs.test"},
		{"curl -sS --http1.1 https://docs.test/", "hello from docs.test"},
		{"curl -sS http://docs.test/", "hello from docs.test"},
		{`set -e; git clone -q https://docs.test/git/repo.git /tmp/r; cd /tmp/r; git push -q origin main:b$POSTERN_RUN; cat file`, "content"},
	}
	e2e.EachUser(t, func(w *e2e.World) {
		w.ServeGit()
		for _, inspect := range []string{"", "inspect = true"} {
			w.Policy("allow \"docs\" {\nhosts = [\"docs.test\"]\n" + inspect + "\n}")
			for door, prefix := range map[audit.Door]string{audit.ProxyDoor: "", audit.DirectDoor: e2e.NoProxy} {
				for _, c := range clients {
					w.Inside(prefix + c.script).Succeeds().Prints(c.want).Omits("postern:")
					w.WantLogged(audit.Event{Door: door, Decision: audit.Allow, Host: "docs.test", Rule: "allow.docs"})
				}
			}
		}
	})
}
