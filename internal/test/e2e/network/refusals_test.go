//go:build linux

package network

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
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
	{"dig data.other.test TXT", "EDE: 15", audit.Event{Kind: audit.DNS, Host: "data.other.test"}},
	{"dig +tcp other.test", "NXDOMAIN", audit.Event{Kind: audit.DNS, Host: "other.test"}},
	{"dig @192.0.2.2 other.test", "NXDOMAIN", audit.Event{Kind: audit.DNS, Host: "other.test"}},
	{"curl -sS https://203.0.113.10/", "403", audit.Event{Kind: audit.Connect, Host: "203.0.113.10"}},
	{e2e.NoProxy + "curl -sS http://203.0.113.10/", "curl: (", audit.Event{Door: audit.DirectDoor, Host: "203.0.113.10", Port: 80}},
	{"curl -sS --proxytunnel http://docs.test:8080/", "403", audit.Event{Kind: audit.Connect, Host: "docs.test", Port: 8080}},
}

const udpProbe = `import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); s.connect(("203.0.113.10", 443)); s.send(b"data"); s.recv(1)`

func TestNothingRefusedReachesTheNetwork(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("dig")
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
			w.Inside(e2e.Python(udpProbe)).Says("ConnectionRefusedError")
		}
		// Looking an allowed name up sends nothing either, nor does its other port.
		w.Inside("dig +short docs.test; dig +short docs.test TXT").Prints("198.18.0.2")
		w.Inside(e2e.NoProxy + "curl -sS http://docs.test:8080/").Fails()
		w.WantLogged(audit.Event{Door: audit.DirectDoor, Decision: audit.Deny, Host: "docs.test", Port: 8080})
		w.Inside(e2e.NoProxy + `curl -sS "http://[2001:db8::1]/"`).Fails()
		w.WantNoPackets()

		// The control: without postern, the network sees each of them.
		for _, script := range []string{"dig other.test", "curl -sS http://203.0.113.10/", e2e.Python(udpProbe)} {
			w.Outside(script)
		}
		for _, want := range []string{"udp 192.0.2.2:53", "tcp 203.0.113.10:80", "udp 203.0.113.10:443"} {
			if !slices.Contains(w.Net.Packets(), want) {
				w.Errorf("the network did not see %s", want)
			}
		}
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
		{e2e.NoProxy + "curl -sS --connect-to other.test:443:docs.test:443 https://other.test/", audit.ServerName},
		{e2e.NoProxy + "curl -sS --connect-to other.test:443:docs.test:8443 https://other.test/", audit.ServerName},
		{e2e.NoProxy + "curl -sSk --connect-to 203.0.113.1:443:docs.test:443 https://203.0.113.1/ -H Host:other.test", ""},
		{e2e.NoProxy + "curl -sS -H Host:other.test http://docs.test/", audit.HostHeader},
		{e2e.NoProxy + "curl -sS -H Host:other.test http://docs.test:8080/", audit.HostHeader},
		{e2e.Python(slowRequest), audit.HostHeader},
		{"curl -sS --proxytunnel -H Host:other.test http://docs.test/", audit.HostHeader},
		{e2e.NoProxy + "curl -sS -H Host:other.test http://docs.test:443/", audit.Protocol},
		{"curl -sS http://docs.test:443/", audit.Protocol},
		{e2e.Python(strings.Replace(rawBytes, "PORT", "80", 1)), audit.Protocol},
	}
	const rule = "allow \"docs\" {\nhosts = [\"docs.test:*\"]\n"
	e2e.EachUser(t, func(w *e2e.World) {
		for _, carriage := range []string{"", "inspect = true"} {
			w.Policy(rule + carriage + "\n}")
			for _, c := range cases {
				w.Inside(c.script).Omits("hello")
				w.WantLogged(audit.Event{Decision: audit.Deny, Host: "docs.test", Reason: c.reason})
			}
		}
		for _, version := range []string{"--http1.1", "--http2"} {
			w.Inside("curl -sS -H Host:other.test https://docs.test/ " + version).Says("its Host header names another server")
		}
		if got := w.Net.Requests(); len(got) > 0 {
			w.Errorf("the origin got %v", got)
		}
		// In a request to the proxy itself, the URL's host replaces the header.
		w.Inside("curl -sS -H Host:other.test http://docs.test/").Prints("hello from docs.test")

		// The control: with the checks off, the other host is reached.
		w.Policy(rule + "protocol = \"tcp\"\n}")
		for _, c := range cases[:8] {
			w.Inside(c.script).Prints("hello from other.test")
		}
	})
}
