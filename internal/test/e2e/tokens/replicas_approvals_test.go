//go:build linux

package tokens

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
	"github.com/postern/postern/internal/test/e2e"
)

const (
	asking  = "mode = \"ask\"\napprover {\nnotify = false\n}\n"
	blocked = "postern blocked"
)

// asked begins a request for a host, and returns once its question is listed.
func (r *runningReplica) asked(client, host string) (q approval.Question, result <-chan string) {
	r.w.Helper()
	result = r.begin(client, "https://"+host+"/")
	r.w.Eventually(client+" is asked about "+host, func() bool {
		for _, q = range r.w.Questions() {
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
	r.w.Postern(append(command, q.ID)...).Succeeds().Says(fmt.Sprintf("for the client %q", client))
	return e2e.Receive(r.w, result)
}

func TestReplicasShareApprovals(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		makeReplicaKeys(w)
		newPostgres(w)
		w.Policy(databaseBlock + asking + twoClients("", ""))
		replicas := threeReplicas(w)

		// Equal requests of two clients are two questions, and those on other replicas end with the answer.
		ofA, first := replicas[0].asked("a", "one.test")
		ofB, waiting := replicas[0].asked("b", "one.test")
		second := replicas[1].begin("a", "https://one.test/")
		replicas[2].postern("approvals").Succeeds().Says(ofA.ID, ofB.ID, `the client "a"`, `client "a" {`)
		replicas[2].postern("approve", "--always", ofA.ID).Succeeds().Says("approved always")
		wantIn(w, e2e.Receive(w, first), "200")
		wantIn(w, e2e.Receive(w, second), "200")
		replicas[1].postern("reject", "--run", ofB.ID).Succeeds().Says("rejected for 24 hours")
		wantIn(w, e2e.Receive(w, waiting), blocked)
		w.Postern("approve", ofB.ID).Exits(1).Says("no question")
		wantIn(w, w.Read(replicas[0].log), `"client":"a"`, `"by":"cli:`)

		for _, r := range append(replicas, beginReplica(w).ready()) {
			r.wants("a", "https://one.test/", "200")
			r.wants("b", "https://one.test/", blocked)
		}
		wantIn(w, replicas[1].answers("a", "two.test", "approve"), "200")
		wantIn(w, replicas[2].answers("a", "two.test", "reject"), blocked)

		lines := strings.Split(strings.TrimSpace(w.Postern("approvals", "--lasting", "--json").Succeeds().Stdout), "\n")
		var lasting replica.Lasting
		if w.Must(json.Unmarshal([]byte(lines[0]), &lasting)); len(lines) != 2 || lasting.Client != "a" {
			w.Fatalf("want the answers for a and b, got %q", lines)
		}
		reloads := replicas[2].count(audit.Policy, audit.Reloaded)
		w.Postern("approvals", "--forget", lasting.ID).Succeeds().Says("forgot", "one.test")
		w.Postern("approvals", "--forget", lasting.ID).Exits(1).Says("no lasting answer")
		w.Eventually("it is forgotten", func() bool { return replicas[2].count(audit.Policy, audit.Reloaded) > reloads })
		replicas[2].clients["a"].CloseIdleConnections()
		wantIn(w, replicas[2].answers("a", "one.test", "reject"), blocked)

		// The answers of a client that is gone hold nothing up.
		w.Policy(databaseBlock + strings.Replace(twoClients("", `allow "x" { hosts = ["one.test"] }`), `client "b"`, `client "c"`, 1))
		beginReplica(w).ready().wants("b", "https://one.test/", "200")

		w.Must(replicas[0].cmd.Process.Signal(syscall.SIGTERM))
		if e2e.Receive(w, replicas[0].ended); !replicas[0].cmd.ProcessState.Success() {
			w.Errorf("SIGTERM ended a replica with %v", replicas[0].cmd.ProcessState)
		}
	})
}

func TestWithNoDatabaseAnAnswerIsForItsClientAlone(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		makeReplicaKeys(w)
		w.Policy(asking + twoClients("", ""))
		sameMachine := "XDG_STATE_HOME=" + w.Path("~/.local/state")
		r := beginReplica(w, sameMachine).ready()
		for _, scope := range []string{"run", "always"} {
			host := scope + ".test"
			wantIn(w, r.answers("a", host, "approve", "--"+scope), "200")
			wantIn(w, r.answers("b", host, "reject", "--"+scope), blocked)
			r.clients["a"].CloseIdleConnections()
			r.wants("a", "https://"+host+"/", "200")
		}
		r.kill()
		r = beginReplica(w, sameMachine).ready()
		r.wants("a", "https://always.test/", "200")
		r.wants("b", "https://always.test/", blocked)
		wantIn(w, r.answers("a", "run.test", "reject"), blocked)
		w.Postern("approvals", "--lasting").Exits(1).Says("has no database")
	})
}

func TestWritingToTheDatabaseApprovesNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeReplicaKeys(w)
	db := newPostgres(w)
	w.Policy(databaseBlock + asking + twoClients("", ""))
	r := beginReplica(w).ready()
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
	w.Must(err)
	db.sql(fmt.Sprintf(`INSERT INTO postern_entries SELECT DISTINCT kind, name, sealed, now() + '1 minute' FROM seen WHERE kind LIKE 'answer %%' ON CONFLICT DO NOTHING;
		INSERT INTO postern_entries VALUES ('answer %s', 'made-up', '%s', now() + '1 minute')`, q.Run, order))
	w.Eventually("the replica has read them", func() bool {
		return db.sql(`SELECT name FROM postern_entries WHERE kind LIKE 'answer %'`) == "made-up"
	})
	w.Postern("reject", q.ID).Succeeds()
	wantIn(w, e2e.Receive(w, result), blocked)

	for _, change := range []string{
		`UPDATE postern_entries SET sealed = (SELECT sealed FROM seen WHERE kind = 'ledger' ORDER BY length(sealed) LIMIT 1) WHERE kind = 'ledger'`,
		`UPDATE postern_entries SET sealed = '\x01'::bytea || repeat('made up', 20)::bytea WHERE kind = 'ledger'`,
		`UPDATE postern_entries SET expires = now() WHERE kind = 'ledger'`,
		`DELETE FROM postern_entries`,
		`DROP TABLE postern_entries, postern_locks, postern_schema`,
	} {
		db.sql(change)
		w.Eventually("the rejection is put back after "+change, func() bool { return w.Postern("approvals", "--lasting").Shows("bad.test") })
		r.wants("a", "https://bad.test/", blocked)
	}
	beginReplica(w).ready().wants("a", "https://bad.test/", blocked)
}

func TestReplicasAllowNothingNewWithTheDatabaseDown(t *testing.T) {
	w, db, s := newReplicaWorld(t)
	w.Net.Mux.HandleFunc("brief.test/", func(rw http.ResponseWriter, r *http.Request) { s.api(rw, r) })
	w.Policy(databaseBlock + asking + codePolicy + machineCredential("brief", "brief.test", "read") + twoClients("", ""))
	s.login()
	replicas := threeReplicas(w)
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
	w.Postern("approvals").Exits(1).Says("the database can't be reached").Omits("nothing is waiting", databasePassword)
	w.Postern("approve", q.ID).Exits(1).Says("the database can't be reached")
	replicas[1].postern("approve", "--always", q.ID).Exits(1).Says("only be for once")
	late := beginReplica(w)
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
	w.Eventually("the question is listed", func() bool { return len(w.Questions()) == 1 })
	w.Postern("reject", q.ID).Succeeds()
	wantIn(w, e2e.Receive(w, waiting), blocked)
	for _, request := range w.Net.Requests() {
		if request.Host == "bad.test" {
			w.Error("a rejected request got out")
		}
	}
}

func TestAReplicaServesThroughAPartition(t *testing.T) {
	w, _, s := newReplicaWorld(t)
	w.Policy(databaseBlock + codePolicy + twoClients("", ""))
	s.login()
	line := newWire(w)
	alone := []*runningReplica{beginReplica(w, "DATABASE_URL="+line.url).ready()}
	wantLoad(w, putLoad(alone, apiURL)(), 1, loginScopes, loginScopes)
	mend := line.cut(w)
	w.Eventually("it finds the database silent", func() bool {
		alone[0].wants("a", apiURL, loginScopes)
		return strings.Contains(alone[0].said(), "did not answer in time")
	})
	wantLoad(w, putLoad(alone, apiURL)(), 1, loginScopes, loginScopes)
	mend()
	alone[0].awaitSaying(outageEnds)
}
