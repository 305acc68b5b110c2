//go:build linux

package fleet

import (
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
)

// BenchmarkGateway times a request on a kept connection, and on a new one, which is identified first.
func BenchmarkGateway(b *testing.B) {
	w := e2e.NewWorld(b, false)
	makeCA(w)
	clientCert(w, "alice")
	token := newIssuer(w).token(map[string]any{"sub": "ci"})
	w.Policy(forEveryClient + byCertificate("alice", "") + byToken("ci", ""))
	g := newGateway(w)
	for _, way := range []struct{ name, certificate, token string }{{"certificate", "alice", ""}, {"token", "", token}} {
		get := func(b *testing.B, line proxyLine) {
			if got := line.get("http://open.test/", way.token); !strings.HasPrefix(got, "200") {
				b.Fatal(got)
			}
		}
		b.Run(way.name+"/kept", func(b *testing.B) {
			line := g.dial(way.certificate)
			w.Must(line.conn.SetDeadline(time.Time{}))
			for b.Loop() {
				get(b, line)
			}
		})
		b.Run(way.name+"/new", func(b *testing.B) {
			for b.Loop() {
				line := g.dial(way.certificate)
				get(b, line)
				line.conn.Close()
			}
		})
	}
}
