//go:build linux

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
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
	{noProxy + "curl -sS https://other.test/", "Could not resolve", audit.Event{Kind: audit.DNS, Host: "other.test"}},
	{"dig data.other.test TXT", "EDE: 15", audit.Event{Kind: audit.DNS, Host: "data.other.test"}},
	{"dig +tcp other.test", "NXDOMAIN", audit.Event{Kind: audit.DNS, Host: "other.test"}},
	{"dig @192.0.2.2 other.test", "NXDOMAIN", audit.Event{Kind: audit.DNS, Host: "other.test"}},
	{"curl -sS https://203.0.113.10/", "403", audit.Event{Kind: audit.Connect, Host: "203.0.113.10"}},
	{noProxy + "curl -sS http://203.0.113.10/", "curl: (", audit.Event{Door: audit.DirectDoor, Host: "203.0.113.10", Port: 80}},
	{"curl -sS --proxytunnel http://docs.test:8080/", "403", audit.Event{Kind: audit.Connect, Host: "docs.test", Port: 8080}},
}

const udpProbe = `import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); s.connect(("203.0.113.10", 443)); s.send(b"data"); s.recv(1)`

func TestNothingRefusedReachesTheNetwork(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("dig")
		// With no policy, with an empty one, and with one that allows something else.
		for _, text := range []string{"", "# nothing", `allow "docs" { hosts = ["docs.test"] }`} {
			if text != "" {
				w.policy(text)
			}
			for _, r := range refusals {
				r.event.Decision, r.event.Reason = audit.Deny, audit.NoRule
				w.inside(r.script).says(r.answer, "postern: blocked").omits("timed out")
				w.logged(r.event)
			}
			w.inside(python(udpProbe)).says("ConnectionRefusedError")
		}
		// Looking an allowed name up sends nothing either, nor does its other port.
		w.inside("dig +short docs.test; dig +short docs.test TXT").prints("198.18.0.2")
		w.inside(noProxy + "curl -sS http://docs.test:8080/").fails()
		w.logged(audit.Event{Door: audit.DirectDoor, Decision: audit.Deny, Host: "docs.test", Port: 8080})
		w.inside(noProxy + `curl -sS "http://[2001:db8::1]/"`).fails()
		w.silent()

		// The control: without postern, the network sees each of them.
		for _, script := range []string{"dig other.test", "curl -sS http://203.0.113.10/", python(udpProbe)} {
			w.outside(script)
		}
		for _, want := range []string{"udp 192.0.2.2:53", "tcp 203.0.113.10:80", "udp 203.0.113.10:443"} {
			if !slices.Contains(w.net.Packets(), want) {
				w.Errorf("the network did not see %s", want)
			}
		}
	})
}

func TestDenyBeatsEveryGrant(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(`deny "telemetry" {
			hosts  = ["*.metrics.test"]
			except = ["status.metrics.test"]
			reason = "Usage data stays here."
		}`)
		w.inside("curl -sSv https://a.metrics.test/;"+noProxy+"curl -sS https://b.metrics.test/", "--allow", ".metrics.test").says(
			"HTTP/1.1 403 postern blocked a.metrics.test:443: deny.telemetry forbids it: Usage data stays here.",
			"Proxy-Status: postern; error=http_request_denied",
			"to allow it, change deny.telemetry at ~/.config/postern/policy.hcl:1",
		).omits("postern allow")
		w.silent()
		w.inside("curl -sS https://status.metrics.test/", "--allow", ".metrics.test").prints("hello from status.metrics.test")
	})
}

func TestAddressGuard(t *testing.T) {
	eachUser(t, func(w *world) {
		local := w.net.ListenNear("tcp", ":80")
		go func() { _ = http.Serve(local, http.NotFoundHandler()) }()
		names := map[string]string{"private": "10.20.0.5", "loopback": "127.0.0.1", "own": testnet.NearAddr.String()}
		for name, addr := range names {
			w.net.Name(name+".corp.test", addr)
			url := name + ".corp.test/"
			w.policy(`allow "corp" { hosts = ["*.corp.test"] }`)
			w.inside("curl -sSi http://"+url+"; curl -sS https://"+url).
				says("HTTP/1.1 403", "destination_ip_prohibited", "response 403", "it resolves to "+addr)
			w.logged(audit.Event{Kind: audit.Connect, Decision: audit.Deny, Reason: audit.SpecialAddress, Rule: "allow.corp"})
			if slices.Contains(w.net.Packets(), "tcp "+addr+":443") {
				w.Errorf("%s was dialled", addr)
			}
			w.policy("allow \"corp\" {\nhosts = [\"*.corp.test\"]\naddresses = [\"" + addr + "\"]\n}")
			w.inside("curl -sS http://" + url).succeeds().omits("postern")
		}

		// Of a mixed answer, only what passed is dialled.
		w.net.Name("mixed.test", "10.20.0.6", "203.0.113.66", "203.0.113.11")
		w.net.Name("listed.test", "203.0.113.66")
		w.policy(`deny "range" { hosts = ["203.0.113.64/28"] }`)
		w.inside("curl -sS https://mixed.test/ https://listed.test/", "--allow", "*").prints("hello from mixed.test")
		w.logged(audit.Event{Decision: audit.Deny, Host: "listed.test", Rule: "deny.range"})
		if packets := strings.Join(w.net.Packets(), " "); strings.Contains(packets, "10.20.0.6") || strings.Contains(packets, ".66") {
			w.Errorf("the network saw %s", packets)
		}
	})
}

func TestAddressesAreOnlyForTheirOwnRule(t *testing.T) {
	eachUser(t, func(w *world) {
		w.net.Name("wiki.test", "10.20.0.5")
		w.policy(`allow "web" { hosts = ["*"] }
			allow "wiki" {
				hosts     = ["wiki.test"]
				methods   = ["GET"]
				addresses = ["10.20.0.0/16"]
			}`)
		// The first request leaves a connection in the pool.
		w.inside("curl -sS https://wiki.test/; curl -sS -X DELETE https://wiki.test/").says("hello from wiki.test", "a private address")
		if got := w.net.Requests(); len(got) != 1 {
			w.Errorf("the origin got %v", got)
		}
	})
}

func TestARequestThatCannotBeReadIsLogged(t *testing.T) {
	eachUser(t, func(w *world) {
		for _, prefix := range []string{"", noProxy} {
			w.inside(prefix+"curl -sS http://docs.test/100%.txt", "--allow", "docs.test").says("400 Bad Request", "postern: blocked")
			w.logged(audit.Event{Decision: audit.Deny, Reason: audit.InvalidInput})
		}
		w.silent()
	})
}

func TestATunnelCarriesOnlyItsOwnHost(t *testing.T) {
	const rawBytes = `import socket
s = socket.create_connection(("docs.test", PORT)); s.send(b"SSH-2.0-x\r\n"); print(s.recv(99))`
	const slowRequest = `import socket, time
s = socket.create_connection(("docs.test", 8080)); s.send(b"GET /"); time.sleep(0.6)
s.send(b" HTTP/1.0\r\nHost: other.test\r\n\r\n"); print(s.makefile().readlines()[-1])`
	cases := []struct {
		script string
		reason audit.Reason
	}{
		{"curl -sS --connect-to other.test:443:docs.test:443 https://other.test/", audit.ServerName},
		{noProxy + "curl -sS --connect-to other.test:443:docs.test:443 https://other.test/", audit.ServerName},
		{noProxy + "curl -sS --connect-to other.test:443:docs.test:8443 https://other.test/", audit.ServerName},
		{noProxy + "curl -sSk --connect-to 203.0.113.1:443:docs.test:443 https://203.0.113.1/ -H Host:other.test", ""},
		{noProxy + "curl -sS -H Host:other.test http://docs.test/", audit.HostHeader},
		{noProxy + "curl -sS -H Host:other.test http://docs.test:8080/", audit.HostHeader},
		{python(slowRequest), audit.HostHeader},
		{"curl -sS --proxytunnel -H Host:other.test http://docs.test/", audit.HostHeader},
		{noProxy + "curl -sS -H Host:other.test http://docs.test:443/", audit.Protocol},
		{"curl -sS http://docs.test:443/", audit.Protocol},
		{python(strings.Replace(rawBytes, "PORT", "80", 1)), audit.Protocol},
	}
	const rule = "allow \"docs\" {\nhosts = [\"docs.test:*\"]\n"
	eachUser(t, func(w *world) {
		for _, carriage := range []string{"", "inspect = true"} {
			w.policy(rule + carriage + "\n}")
			for _, c := range cases {
				w.inside(c.script).omits("hello")
				w.logged(audit.Event{Decision: audit.Deny, Host: "docs.test", Reason: c.reason})
			}
		}
		for _, version := range []string{"--http1.1", "--http2"} {
			w.inside("curl -sS -H Host:other.test https://docs.test/ " + version).says("its Host header names another server")
		}
		if got := w.net.Requests(); len(got) > 0 {
			w.Errorf("the origin got %v", got)
		}
		// In a request to the proxy itself, the URL's host replaces the header.
		w.inside("curl -sS -H Host:other.test http://docs.test/").prints("hello from docs.test")

		// The control: with the checks off, the other host is reached.
		w.policy(rule + "protocol = \"tcp\"\n}")
		for _, c := range cases[:8] {
			w.inside(c.script).prints("hello from other.test")
		}
	})
}

func TestUpstreamFailureIsNotARefusal(t *testing.T) {
	eachUser(t, func(w *world) {
		w.net.Name("gone.test")
		w.inside("curl -sSi http://gone.test/; curl -sSv https://docs.test:81/", "--allow", "*:*").
			says("HTTP/1.1 502", "error=dns_error", "error=connection_refused").omits("HTTP/1.1 403", "blocked")
		w.logged(audit.Event{Kind: audit.Result, Host: "gone.test", Reason: audit.DNSFailure})
		if got := strings.Join(w.net.Questions(), " "); got != "docs.test gone.test" {
			w.Errorf("a search domain was tried: %s", got)
		}
	})
}

func TestHostLoopbackNeedsARule(t *testing.T) {
	const probe = "curl -sS http://localhost:6379/ http://127.0.0.1:6379/; curl -sS --noproxy '' http://localhost:6379/"
	eachUser(t, func(w *world) {
		l := w.net.ListenNear("tcp", "127.0.0.1:6379")
		go func() { _ = http.Serve(l, http.RedirectHandler("/host-service", http.StatusFound)) }()
		w.outside(probe).says("host-service")
		for _, entry := range []string{"docs.test", "*:*", "localhost:6380"} {
			w.inside(probe, "--allow", entry).omits("host-service")
		}
		for _, entry := range []string{"localhost:6379", "127.0.0.1:6379"} {
			w.inside("curl -fsS http://localhost:6379/ http://127.0.0.1:6379/ | grep -c host-service", "--allow", entry).prints("2")
		}
	})
}
