//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"testing"
)

// BenchmarkReplicaRequests is one client's request with a logged-in token, in turn.
func BenchmarkReplicaRequests(b *testing.B) {
	for _, state := range []string{"none", "up", "down"} {
		b.Run("database="+state, func(b *testing.B) {
			w := newWorld(b, false)
			w.makeReplicaKeys()
			db, s := w.newPostgres(), newAuthServer(w, nil)
			w.net.Mux.HandleFunc("api.test/quick", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "done") })
			if w.policy(databaseBlock + codePolicy + twoClients("", "")); state == "none" {
				w.policy(codePolicy + twoClients("", ""))
			}
			s.login()
			r := w.beginReplica("XDG_STATE_HOME=" + w.path("~/.local/state")).ready()
			if r.wants("a", apiURL, loginScopes); state == "down" {
				db.crash()
			}
			for b.Loop() {
				wantIn(w, r.get("a", apiURL+"quick"), "200 done")
			}
		})
	}
}
