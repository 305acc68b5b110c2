//go:build linux

package network

import (
	"io"
	"net"
	"net/http"
	"slices"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestAnExpiredRuleEndsItsConnections(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.ServeTCP(":7000", func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })
		w.Policy("allow \"old\" {\nhosts = [\"old.test\"]\nexpires = \"2020-01-01\"\n}\nallow \"db\" {\nhosts = [\"docs.test:7000\"]\nexpires = \"2s\"\n}")
		w.Inside("curl -sS https://old.test/").Fails().Says("allow.old expired at 2020-01-01")
		w.Postern("check").Says("warning", "allow.old expired")
		w.WantNoPackets()
		// On a slow machine it is refused from the first; either way it doesn't hang.
		w.Inside(e2e.Python(doors[1] + "dial(7000).recv(1)")).Fails()
		if !slices.ContainsFunc(w.Events(), func(e audit.Event) bool { return e.Reason == audit.Expired && e.Port == 7000 }) {
			w.Error("the end is not in the log")
		}

		// Another rule keeps the connection, and not what the credential began.
		w.Net.Mux.HandleFunc("/tail", func(rw http.ResponseWriter, r *http.Request) { e2e.Flush(rw); <-r.Context().Done() })
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(e2e.Credential("api", "api.test", "expires = \"2s\"\ninsecure = true") + "allow \"open\" {\nhosts = [\"api.test\"]\npaths = [\"/open\"]\n}")
		w.Inside("curl -sSf https://api.test/tail || echo cut & curl -sSf http://api.test/tail || echo cut; wait").Prints("cut\ncut")
	})
}
