//go:build linux

package tokens

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// BenchmarkReplicaRequests is one client's request with a logged-in token, in turn.
func BenchmarkReplicaRequests(b *testing.B) {
	for _, state := range []string{"none", "up", "down"} {
		b.Run("database="+state, func(b *testing.B) {
			w := e2e.NewWorld(b, false)
			makeReplicaKeys(w)
			db, s := newPostgres(w), newAuthServer(w, nil)
			w.Net.Mux.HandleFunc("api.test/quick", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "done") })
			if w.Policy(databaseBlock + codePolicy + twoClients("", "")); state == "none" {
				w.Policy(codePolicy + twoClients("", ""))
			}
			s.login()
			r := beginReplica(w, "XDG_STATE_HOME="+w.Path("~/.local/state")).ready()
			if r.wants("a", apiURL, loginScopes); state == "down" {
				db.crash()
			}
			for b.Loop() {
				wantIn(w, r.get("a", apiURL+"quick"), "200 done")
			}
		})
	}
}
