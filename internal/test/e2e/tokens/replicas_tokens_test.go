//go:build linux

package tokens

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const (
	apiURL       = "https://api.test/"
	outageBegins = "kept the answers and tokens at hand"
	outageEnds   = "the database is back"
	loginScopes  = "200 openid offline_access read"
)

// machineCredential is for a host, with one scope.
func machineCredential(label, host, scope string) string {
	return fmt.Sprintf(`credential %q {
		hosts = [%q]
		oauth {
			grant = "client_credentials"
			issuer = "https://auth.test"
			client_id = "machine"
			client_secret = env("CLIENT_SECRET")
			scopes = [%q]
		}
	}
	`, label, host, scope)
}

func newReplicaWorld(t *testing.T) (*e2e.World, *postgres, *authServer) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeReplicaKeys(w)
	return w, newPostgres(w), newAuthServer(w, nil)
}

// rush gives no token before every worker on every replica waits for one.
func (s *authServer) rush(replicas []*runningReplica, want string) {
	s.Helper()
	_, release := s.hold()
	wait := putLoad(replicas, apiURL)
	for _, r := range replicas {
		s.Eventually("every worker waits", func() bool { return r.count(audit.HTTP, "") >= 2*loadWorkers })
	}
	release()
	wantLoad(s.World, wait(), len(replicas), want, want)
}

func TestReplicasRefreshOnceForAnExpiry(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		makeReplicaKeys(w)
		db, s := newPostgres(w), newAuthServer(w, nil)
		machine := machineCredential("crm", "api.test", "read") + twoClients("", "")

		w.Policy(machine)
		rushAndStop := func() {
			replicas := threeReplicas(w)
			s.rush(replicas, "200 read")
			for _, r := range replicas {
				r.kill()
			}
		}
		rushAndStop()
		s.wantTaken("client_credentials client_credentials client_credentials")

		w.Policy(databaseBlock + machine)
		s.expiring(func() { w.Postern("login", "crm").Succeeds().Says("database") })
		rushAndStop()
		s.wantTaken("client_credentials")
		const dump = `SELECT kind, name, encode(sealed, 'escape') FROM postern_entries; SELECT * FROM postern_locks; SELECT * FROM postern_schema`
		tables := db.sql(dump)
		w.Postern("logout", "crm").Succeeds()

		// The provider ends the whole grant if a refresh token comes twice.
		w.Policy(databaseBlock + codePolicy + twoClients("", ""))
		s.loginExpired()
		replicas := threeReplicas(w)
		s.rush(replicas, loginScopes)
		s.wantTaken("refresh_token")

		tables += db.sql(dump)
		wantIn(w, tables, "oauth-login|crm|", "oauth|crm|")
		for _, secret := range append(s.issued(), databaseKey, "access_token") {
			if strings.Contains(tables, secret) {
				w.Errorf("the tables have %q", secret)
			}
		}
		w.Inside(askAPI).Says("nobody has logged in")

		w.Postern("logout", "crm").Succeeds().Says("revoked and forgot")
		for _, r := range replicas {
			w.Eventually("the log-out is seen", func() bool { return strings.Contains(r.get("a", apiURL), "nobody has logged in") })
		}
	})
}

func TestReplicasKeepClientsCredentialsApart(t *testing.T) {
	w, db, s := newReplicaWorld(t)
	var mu sync.Mutex
	connections := map[string]bool{}
	w.Net.Mux.HandleFunc("tracker.test/", func(rw http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		connections[r.RemoteAddr] = true
		fmt.Fprint(rw, map[string]string{"Bearer made-up-key-of-a": "key of a", "Bearer made-up-key-of-b": "key of b"}[r.Header.Get("Authorization")])
	})
	w.Env = append(w.Env, "KEY_A=made-up-key-of-a", "KEY_B=made-up-key-of-b")
	const tracker = "credential \"tracker\" {\nhosts = [\"tracker.test\"]\nsecret = env(%q)\n}\n"
	w.Policy(databaseBlock + twoClients(
		fmt.Sprintf(tracker, "KEY_A")+machineCredential("crm", "api.test", "read"),
		fmt.Sprintf(tracker, "KEY_B")+machineCredential("crm", "api.test", "write")))
	replicas := threeReplicas(w)
	keys, tokens := putLoad(replicas, "https://tracker.test/"), putLoad(replicas, apiURL)
	wantLoad(w, keys(), 3, "200 key of a", "200 key of b")
	wantLoad(w, tokens(), 3, "200 read", "200 write")
	s.wantTaken("client_credentials client_credentials")
	if mu.Lock(); len(connections) >= 3*2*loadWorkers*loadRounds {
		w.Errorf("the origin saw %d connections, so none was pooled", len(connections))
	}
	mu.Unlock()

	// The control: in its own row, a token serves a replica that starts later.
	beginReplica(w).ready().wants("a", apiURL, "200 read")
	s.wantTaken("")
	db.sql(`UPDATE postern_entries SET sealed = (SELECT sealed FROM postern_entries WHERE name = 'b/crm') WHERE name = 'a/crm'`)
	w.Postern("logout", "a/crm").Exits(1).Says("its stored token is damaged")
	db.sql(`INSERT INTO postern_entries SELECT kind, 'a/crm', sealed FROM postern_entries WHERE name = 'b/crm'`)
	beginReplica(w).ready().wants("a", apiURL, "200 read")
	s.wantTaken("client_credentials")
}

func TestKillingAReplicaLosesOnlyItsOwnConnections(t *testing.T) {
	w, _, s := newReplicaWorld(t)
	finish := make(chan struct{})
	w.Net.Mux.HandleFunc("docs.test/long", func(rw http.ResponseWriter, r *http.Request) {
		e2e.Flush(rw)
		select {
		case <-finish:
			fmt.Fprint(rw, "the end")
		case <-r.Context().Done():
		}
	})
	w.Policy(databaseBlock + machineCredential("crm", "api.test", "read") + twoClients(`allow "docs" { hosts = ["docs.test"] }`, ""))
	replicas := threeReplicas(w)
	var downloads []io.Reader
	for _, r := range replicas {
		resp, err := r.clients["a"].Get("https://docs.test/long")
		w.Must(err)
		w.Cleanup(func() { resp.Body.Close() })
		downloads = append(downloads, resp.Body)
	}

	// It dies with the lock that the others wait for.
	arrived, release := s.hold()
	lost := replicas[0].begin("a", apiURL)
	e2e.Receive(w, arrived)
	wait := putLoad(replicas[1:], apiURL)
	replicas[0].kill()
	release()
	if got := e2e.Receive(w, lost); strings.HasPrefix(got, "200") {
		w.Errorf("the dead replica answered %q", got)
	}
	if _, err := io.Copy(io.Discard, downloads[0]); err == nil {
		w.Error("the dead replica's download looks whole")
	}
	wantLoad(w, wait(), 2, "200 read", "200 read")
	s.wantTaken("client_credentials client_credentials")

	close(finish)
	for _, download := range downloads[1:] {
		rest, err := io.ReadAll(download)
		w.Must(err)
		wantIn(w, string(rest), "the end")
	}
}

func TestAReplicaThatHangsLosesItsLockAndUndoesNothing(t *testing.T) {
	w, db, s := newReplicaWorld(t)
	w.Policy(databaseBlock + codePolicy + twoClients("", ""))
	s.loginExpired()
	hung := beginReplica(w).ready()
	arrived, release := s.hold()
	late := hung.begin("a", apiURL)
	e2e.Receive(w, arrived)
	w.Must(hung.cmd.Process.Signal(syscall.SIGSTOP))
	release()

	w.Postern("logout", "crm").Says("forgot the tokens")
	w.Must(hung.cmd.Process.Signal(syscall.SIGCONT))
	e2e.Receive(w, late)
	w.Eventually("it sees the log-out", func() bool { return strings.Contains(hung.get("a", apiURL), "nobody has logged in") })
	if rows := db.sql(`SELECT name FROM postern_entries`); rows != "" {
		w.Errorf("it has written %q after the log-out", rows)
	}
}

func TestARotatedRefreshTokenOutlastsAnOutage(t *testing.T) {
	w, db, s := newReplicaWorld(t)
	w.Policy(databaseBlock + codePolicy + twoClients("", ""))
	s.loginExpired()
	line := newWire(w)
	first, other := beginReplica(w, "DATABASE_URL="+line.url).ready(), beginReplica(w).ready()
	arrived, release := s.hold()
	served := first.begin("a", apiURL)
	e2e.Receive(w, arrived)
	db.crash()
	release()
	wantIn(w, e2e.Receive(w, served), loginScopes)
	other.wants("a", apiURL, "502", "the database")

	// Another gets to the database first, and finds the spent token there.
	other.awaitSaying(outageBegins)
	mend := line.cut(w)
	db.up()
	other.awaitSaying(outageEnds)
	waiting := other.begin("a", apiURL)
	w.Eventually("it waits for the token", func() bool { return other.count(audit.HTTP, "") == 2 })
	mend()
	wantIn(w, e2e.Receive(w, waiting), loginScopes)
	s.wantTaken("refresh_token")
}
