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
