//go:build linux

package network

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const udpProbe = `import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); s.connect(("203.0.113.10", 443)); s.send(b"data"); s.recv(1)`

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

// The boundary area tries the same with curl.
func TestNoRefusedQuestionOrDatagramReachesTheNetwork(t *testing.T) {
	questions := []struct{ script, answer, host string }{
		{"dig data.other.test TXT", "EDE: 15", "data.other.test"},
		{"dig +tcp other.test", "NXDOMAIN", "other.test"},
		{"dig @192.0.2.2 other.test", "NXDOMAIN", "other.test"},
	}
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("dig")
		// With no policy, with an empty one, and with one that allows something else.
		for _, text := range []string{"", "# nothing", `allow "docs" { hosts = ["docs.test"] }`} {
			if text != "" {
				w.Policy(text)
			}
			for _, q := range questions {
				w.Inside(q.script).Says(q.answer, "postern: blocked").Omits("timed out")
				w.WantLogged(audit.Event{Kind: audit.DNS, Host: q.host, Decision: audit.Deny, Reason: audit.NoRule})
			}
			w.Inside(e2e.Python(udpProbe)).Says("ConnectionRefusedError")
		}
		// Looking an allowed name up sends nothing either.
		w.Inside("dig +short docs.test; dig +short docs.test TXT").Prints("198.18.0.2")
		w.WantNoPackets()

		// The control: without postern, the network sees both.
		w.Outside("dig other.test; " + e2e.Python(udpProbe))
		for _, want := range []string{"udp 192.0.2.2:53", "udp 203.0.113.10:443"} {
			if !slices.Contains(w.Net.Packets(), want) {
				w.Errorf("the network did not see %s", want)
			}
		}
	})
}
