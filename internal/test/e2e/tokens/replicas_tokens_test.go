//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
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

func newReplicaWorld(t *testing.T) (*world, *postgres, *authServer) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeReplicaKeys()
	return w, w.newPostgres(), newAuthServer(w, nil)
}

// rush gives no token before every worker on every replica waits for one.
func (s *authServer) rush(replicas []*runningReplica, want string) {
	s.Helper()
	_, release := s.hold()
	wait := putLoad(replicas, apiURL)
	for _, r := range replicas {
		s.eventually("every worker waits", func() bool { return r.count(audit.HTTP, "") >= 2*loadWorkers })
	}
	release()
	wantLoad(s.world, wait(), len(replicas), want, want)
}

func TestReplicasRefreshOnceForAnExpiry(t *testing.T) {
	eachUser(t, func(w *world) {
		w.makeReplicaKeys()
		db, s := w.newPostgres(), newAuthServer(w, nil)
		machine := machineCredential("crm", "api.test", "read") + twoClients("", "")

		w.policy(machine)
		rushAndStop := func() {
			replicas := w.threeReplicas()
			s.rush(replicas, "200 read")
			for _, r := range replicas {
				r.kill()
			}
		}
		rushAndStop()
		s.wantTaken("client_credentials client_credentials client_credentials")

		w.policy(databaseBlock + machine)
		s.expiring(func() { w.postern("login", "crm").succeeds().says("database") })
		rushAndStop()
		s.wantTaken("client_credentials")
		const dump = `SELECT kind, name, encode(sealed, 'escape') FROM postern_entries; SELECT * FROM postern_locks; SELECT * FROM postern_schema`
		tables := db.sql(dump)
		w.postern("logout", "crm").succeeds()

		// The provider ends the whole grant if a refresh token comes twice.
		w.policy(databaseBlock + codePolicy + twoClients("", ""))
		s.loginExpired()
		replicas := w.threeReplicas()
		s.rush(replicas, loginScopes)
		s.wantTaken("refresh_token")

		tables += db.sql(dump)
		wantIn(w, tables, "oauth-login|crm|", "oauth|crm|")
		for _, secret := range append(s.issued(), databaseKey, "access_token") {
			if strings.Contains(tables, secret) {
				w.Errorf("the tables have %q", secret)
			}
		}
		w.inside(askAPI).says("nobody has logged in")

		w.postern("logout", "crm").succeeds().says("revoked and forgot")
		for _, r := range replicas {
			w.eventually("the log-out is seen", func() bool { return strings.Contains(r.get("a", apiURL), "nobody has logged in") })
		}
	})
}

func TestReplicasKeepClientsCredentialsApart(t *testing.T) {
	w, db, s := newReplicaWorld(t)
	var mu sync.Mutex
	connections := map[string]bool{}
	w.net.Mux.HandleFunc("tracker.test/", func(rw http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		connections[r.RemoteAddr] = true
		fmt.Fprint(rw, map[string]string{"Bearer made-up-key-of-a": "key of a", "Bearer made-up-key-of-b": "key of b"}[r.Header.Get("Authorization")])
	})
	w.env = append(w.env, "KEY_A=made-up-key-of-a", "KEY_B=made-up-key-of-b")
	const tracker = "credential \"tracker\" {\nhosts = [\"tracker.test\"]\nsecret = env(%q)\n}\n"
	w.policy(databaseBlock + twoClients(
		fmt.Sprintf(tracker, "KEY_A")+machineCredential("crm", "api.test", "read"),
		fmt.Sprintf(tracker, "KEY_B")+machineCredential("crm", "api.test", "write")))
	replicas := w.threeReplicas()
	keys, tokens := putLoad(replicas, "https://tracker.test/"), putLoad(replicas, apiURL)
	wantLoad(w, keys(), 3, "200 key of a", "200 key of b")
	wantLoad(w, tokens(), 3, "200 read", "200 write")
	s.wantTaken("client_credentials client_credentials")
	if mu.Lock(); len(connections) >= 3*2*loadWorkers*loadRounds {
		w.Errorf("the origin saw %d connections, so none was pooled", len(connections))
	}
	mu.Unlock()

	// The control: in its own row, a token serves a replica that starts later.
	w.beginReplica().ready().wants("a", apiURL, "200 read")
	s.wantTaken("")
	db.sql(`UPDATE postern_entries SET sealed = (SELECT sealed FROM postern_entries WHERE name = 'b/crm') WHERE name = 'a/crm'`)
	w.postern("logout", "a/crm").exits(1).says("its stored token is damaged")
	db.sql(`INSERT INTO postern_entries SELECT kind, 'a/crm', sealed FROM postern_entries WHERE name = 'b/crm'`)
	w.beginReplica().ready().wants("a", apiURL, "200 read")
	s.wantTaken("client_credentials")
}

func TestKillingAReplicaLosesOnlyItsOwnConnections(t *testing.T) {
	w, _, s := newReplicaWorld(t)
	finish := make(chan struct{})
	w.net.Mux.HandleFunc("docs.test/long", func(rw http.ResponseWriter, r *http.Request) {
		flush(rw)
		select {
		case <-finish:
			fmt.Fprint(rw, "the end")
		case <-r.Context().Done():
		}
	})
	w.policy(databaseBlock + machineCredential("crm", "api.test", "read") + twoClients(`allow "docs" { hosts = ["docs.test"] }`, ""))
	replicas := w.threeReplicas()
	var downloads []io.Reader
	for _, r := range replicas {
		resp, err := r.clients["a"].Get("https://docs.test/long")
		w.must(err)
		w.Cleanup(func() { resp.Body.Close() })
		downloads = append(downloads, resp.Body)
	}

	// It dies with the lock that the others wait for.
	arrived, release := s.hold()
	lost := replicas[0].begin("a", apiURL)
	receive(w, arrived)
	wait := putLoad(replicas[1:], apiURL)
	replicas[0].kill()
	release()
	if got := receive(w, lost); strings.HasPrefix(got, "200") {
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
		w.must(err)
		wantIn(w, string(rest), "the end")
	}
}

func TestAReplicaThatHangsLosesItsLockAndUndoesNothing(t *testing.T) {
	w, db, s := newReplicaWorld(t)
	w.policy(databaseBlock + codePolicy + twoClients("", ""))
	s.loginExpired()
	hung := w.beginReplica().ready()
	arrived, release := s.hold()
	late := hung.begin("a", apiURL)
	receive(w, arrived)
	w.must(hung.cmd.Process.Signal(syscall.SIGSTOP))
	release()

	w.postern("logout", "crm").says("forgot the tokens")
	w.must(hung.cmd.Process.Signal(syscall.SIGCONT))
	receive(w, late)
	w.eventually("it sees the log-out", func() bool { return strings.Contains(hung.get("a", apiURL), "nobody has logged in") })
	if rows := db.sql(`SELECT name FROM postern_entries`); rows != "" {
		w.Errorf("it has written %q after the log-out", rows)
	}
}

func TestARotatedRefreshTokenOutlastsAnOutage(t *testing.T) {
	w, db, s := newReplicaWorld(t)
	w.policy(databaseBlock + codePolicy + twoClients("", ""))
	s.loginExpired()
	line := w.newWire()
	first, other := w.beginReplica("DATABASE_URL="+line.url).ready(), w.beginReplica().ready()
	arrived, release := s.hold()
	served := first.begin("a", apiURL)
	receive(w, arrived)
	db.crash()
	release()
	wantIn(w, receive(w, served), loginScopes)
	other.wants("a", apiURL, "502", "the database")

	// Another gets to the database first, and finds the spent token there.
	other.awaitSaying(outageBegins)
	mend := line.cut(w)
	db.up()
	other.awaitSaying(outageEnds)
	waiting := other.begin("a", apiURL)
	w.eventually("it waits for the token", func() bool { return other.count(audit.HTTP, "") == 2 })
	mend()
	wantIn(w, receive(w, waiting), loginScopes)
	s.wantTaken("refresh_token")
}
