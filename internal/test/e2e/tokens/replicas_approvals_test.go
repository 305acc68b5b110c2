//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/session/replica"
)

const (
	asking  = "mode = \"ask\"\napprover {\nnotify = false\n}\n"
	blocked = "postern blocked"
)

// asked begins a request for a host, and returns once its question is listed.
func (r *runningReplica) asked(client, host string) (q approval.Question, result <-chan string) {
	r.w.Helper()
	result = r.begin(client, "https://"+host+"/")
	r.w.eventually(client+" is asked about "+host, func() bool {
		for _, q = range r.w.questions() {
			if q.Client == client && q.Host == host {
				return true
			}
		}
		return false
	})
	return q, result
}

// answers has a request asked about, answers it from the world's own machine, and returns its result.
func (r *runningReplica) answers(client, host string, command ...string) string {
	r.w.Helper()
	q, result := r.asked(client, host)
	r.w.postern(append(command, q.ID)...).succeeds().says(fmt.Sprintf("for the client %q", client))
	return receive(r.w, result)
}

func TestReplicasShareApprovals(t *testing.T) {
	eachUser(t, func(w *world) {
		w.makeReplicaKeys()
		w.newPostgres()
		w.policy(databaseBlock + asking + twoClients("", ""))
		replicas := w.threeReplicas()

		// Equal requests of two clients are two questions, and those on other replicas end with the answer.
		ofA, first := replicas[0].asked("a", "one.test")
		ofB, waiting := replicas[0].asked("b", "one.test")
		second := replicas[1].begin("a", "https://one.test/")
		replicas[2].postern("approvals").succeeds().says(ofA.ID, ofB.ID, `the client "a"`, `client "a" {`)
		replicas[2].postern("approve", "--always", ofA.ID).succeeds().says("approved always")
		wantIn(w, receive(w, first), "200")
		wantIn(w, receive(w, second), "200")
		replicas[1].postern("reject", "--run", ofB.ID).succeeds().says("rejected for 24 hours")
		wantIn(w, receive(w, waiting), blocked)
		w.postern("approve", ofB.ID).exits(1).says("no question")
		wantIn(w, w.read(replicas[0].log), `"client":"a"`, `"by":"cli:`)

		for _, r := range append(replicas, w.beginReplica().ready()) {
			r.wants("a", "https://one.test/", "200")
			r.wants("b", "https://one.test/", blocked)
		}
		wantIn(w, replicas[1].answers("a", "two.test", "approve"), "200")
		wantIn(w, replicas[2].answers("a", "two.test", "reject"), blocked)

		lines := strings.Split(strings.TrimSpace(w.postern("approvals", "--lasting", "--json").succeeds().stdout), "\n")
		var lasting replica.Lasting
		if w.must(json.Unmarshal([]byte(lines[0]), &lasting)); len(lines) != 2 || lasting.Client != "a" {
			w.Fatalf("want the answers for a and b, got %q", lines)
		}
		reloads := replicas[2].count(audit.Policy, audit.Reloaded)
		w.postern("approvals", "--forget", lasting.ID).succeeds().says("forgot", "one.test")
		w.postern("approvals", "--forget", lasting.ID).exits(1).says("no lasting answer")
		w.eventually("it is forgotten", func() bool { return replicas[2].count(audit.Policy, audit.Reloaded) > reloads })
		replicas[2].clients["a"].CloseIdleConnections()
		wantIn(w, replicas[2].answers("a", "one.test", "reject"), blocked)

		// The answers of a client that is gone hold nothing up.
		w.policy(databaseBlock + strings.Replace(twoClients("", `allow "x" { hosts = ["one.test"] }`), `client "b"`, `client "c"`, 1))
		w.beginReplica().ready().wants("b", "https://one.test/", "200")

		w.must(replicas[0].cmd.Process.Signal(syscall.SIGTERM))
		if receive(w, replicas[0].ended); !replicas[0].cmd.ProcessState.Success() {
			w.Errorf("SIGTERM ended a replica with %v", replicas[0].cmd.ProcessState)
		}
	})
}

func TestWithNoDatabaseAnAnswerIsForItsClientAlone(t *testing.T) {
	eachUser(t, func(w *world) {
		w.makeReplicaKeys()
		w.policy(asking + twoClients("", ""))
		sameMachine := "XDG_STATE_HOME=" + w.path("~/.local/state")
		r := w.beginReplica(sameMachine).ready()
		for _, scope := range []string{"run", "always"} {
			host := scope + ".test"
			wantIn(w, r.answers("a", host, "approve", "--"+scope), "200")
			wantIn(w, r.answers("b", host, "reject", "--"+scope), blocked)
			r.clients["a"].CloseIdleConnections()
			r.wants("a", "https://"+host+"/", "200")
		}
		r.kill()
		r = w.beginReplica(sameMachine).ready()
		r.wants("a", "https://always.test/", "200")
		r.wants("b", "https://always.test/", blocked)
		wantIn(w, r.answers("a", "run.test", "reject"), blocked)
		w.postern("approvals", "--lasting").exits(1).says("has no database")
	})
}

func TestWritingToTheDatabaseApprovesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeReplicaKeys()
	db := w.newPostgres()
	w.policy(databaseBlock + asking + twoClients("", ""))
	r := w.beginReplica().ready()
	db.sql(`CREATE TABLE seen AS SELECT * FROM postern_entries;
		CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO seen VALUES (NEW.*); RETURN NEW; END';
		CREATE TRIGGER copy AFTER INSERT OR UPDATE ON postern_entries FOR EACH ROW EXECUTE FUNCTION copy()`)
	wantIn(w, r.answers("a", "good.test", "approve", "--always"), "200")
	wantIn(w, r.answers("a", "once.test", "approve"), "200")
	wantIn(w, r.answers("a", "bad.test", "reject", "--always"), blocked)
	db.sql(`DROP TRIGGER copy ON postern_entries`)

	// Earlier approvals are played again, and one is made up.
	r.clients["a"].CloseIdleConnections()
	q, result := r.asked("a", "once.test")
	order, err := json.Marshal(map[string]any{"question": q.ID, "asked": q.Time, "answer": approval.Answer{Decision: audit.Allow}})
	w.must(err)
	db.sql(fmt.Sprintf(`INSERT INTO postern_entries SELECT DISTINCT kind, name, sealed, now() + '1 minute' FROM seen WHERE kind LIKE 'answer %%' ON CONFLICT DO NOTHING;
		INSERT INTO postern_entries VALUES ('answer %s', 'made-up', '%s', now() + '1 minute')`, q.Run, order))
	w.eventually("the replica has read them", func() bool {
		return db.sql(`SELECT name FROM postern_entries WHERE kind LIKE 'answer %'`) == "made-up"
	})
	w.postern("reject", q.ID).succeeds()
	wantIn(w, receive(w, result), blocked)

	for _, change := range []string{
		`UPDATE postern_entries SET sealed = (SELECT sealed FROM seen WHERE kind = 'ledger' ORDER BY length(sealed) LIMIT 1) WHERE kind = 'ledger'`,
		`UPDATE postern_entries SET sealed = '\x01'::bytea || repeat('made up', 20)::bytea WHERE kind = 'ledger'`,
		`UPDATE postern_entries SET expires = now() WHERE kind = 'ledger'`,
		`DELETE FROM postern_entries`,
		`DROP TABLE postern_entries, postern_locks, postern_schema`,
	} {
		db.sql(change)
		w.eventually("the rejection is put back after "+change, func() bool { return w.postern("approvals", "--lasting").shows("bad.test") })
		r.wants("a", "https://bad.test/", blocked)
	}
	w.beginReplica().ready().wants("a", "https://bad.test/", blocked)
}

func TestReplicasAllowNothingNewWithTheDatabaseDown(t *testing.T) {
	w, db, s := newReplicaWorld(t)
	w.net.Mux.HandleFunc("brief.test/", func(rw http.ResponseWriter, r *http.Request) { s.api(rw, r) })
	w.policy(databaseBlock + asking + codePolicy + machineCredential("brief", "brief.test", "read") + twoClients("", ""))
	s.login()
	replicas := w.threeReplicas()
	wantIn(w, replicas[0].answers("a", "good.test", "approve", "--always"), "200")
	wantIn(w, replicas[0].answers("a", "bad.test", "reject", "--always"), blocked)
	for _, r := range replicas {
		r.wants("a", "https://bad.test/", blocked)
	}
	wantLoad(w, putLoad(replicas, apiURL)(), 3, loginScopes, loginScopes)
	s.expiring(func() { replicas[0].wants("a", "https://brief.test/", "200 read") })
	q, waiting := replicas[1].asked("b", "good.test")

	wait := putLoad(replicas, apiURL)
	db.crash()
	wantLoad(w, wait(), 3, loginScopes, loginScopes)
	for _, r := range replicas {
		r.awaitSaying(outageBegins)
		r.wants("a", "https://good.test/", "200")
		r.wants("a", "https://bad.test/", blocked)
		r.wants("a", "https://brief.test/", "502", "the database")
	}
	wantLoad(w, putLoad(replicas, apiURL)(), 3, loginScopes, loginScopes)
	s.wantTaken("")
	w.postern("approvals").exits(1).says("the database can't be reached").omits("nothing is waiting", databasePassword)
	w.postern("approve", q.ID).exits(1).says("the database can't be reached")
	replicas[1].postern("approve", "--always", q.ID).exits(1).says("only be for once")
	late := w.beginReplica()
	late.awaitSaying("waiting to serve")
	if strings.Contains(late.said(), "listening") {
		w.Error("a replica serves without the lasting answers")
	}

	db.up()
	late.ready().wants("a", "https://bad.test/", blocked)
	for _, r := range replicas {
		r.awaitSaying(outageEnds)
		r.wants("a", "https://brief.test/", "200 read")
	}
	s.wantTaken("client_credentials")
	w.eventually("the question is listed", func() bool { return len(w.questions()) == 1 })
	w.postern("reject", q.ID).succeeds()
	wantIn(w, receive(w, waiting), blocked)
	for _, request := range w.net.Requests() {
		if request.Host == "bad.test" {
			w.Error("a rejected request got out")
		}
	}
}

func TestAReplicaServesThroughAPartition(t *testing.T) {
	w, _, s := newReplicaWorld(t)
	w.policy(databaseBlock + codePolicy + twoClients("", ""))
	s.login()
	line := w.newWire()
	alone := []*runningReplica{w.beginReplica("DATABASE_URL=" + line.url).ready()}
	wantLoad(w, putLoad(alone, apiURL)(), 1, loginScopes, loginScopes)
	mend := line.cut(w)
	w.eventually("it finds the database silent", func() bool {
		alone[0].wants("a", apiURL, loginScopes)
		return strings.Contains(alone[0].said(), "did not answer in time")
	})
	wantLoad(w, putLoad(alone, apiURL)(), 1, loginScopes, loginScopes)
	mend()
	alone[0].awaitSaying(outageEnds)
}
