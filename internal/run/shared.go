package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/shareddb"
	"github.com/postern/postern/internal/session/replica"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

const (
	// sharedPoll is how often a replica asks its database for answers.
	sharedPoll = 250 * time.Millisecond
	sweepPause = time.Minute
)

// shared is what a gateway's replicas have in common. It has no db in a run, or without a database.
type shared struct {
	wanted bool   // by serve, before openShared
	seed   []byte // of placeholders, with or without a database; nil in a run

	db      *shareddb.DB
	ledger  *replica.Ledger
	replica string // the host's name
}

// openShared waits for the database, since a replica that served without the
// lasting answers would not know what has been rejected.
func (s *session) openShared() (err error) {
	d, ok := s.policy.Database()
	if !ok || !s.shared.wanted {
		return nil
	}
	if s.shared.db, err = openDatabase(s.policy, d, s.environ); err != nil {
		return err
	}
	s.shared.ledger = replica.NewLedger(s.shared.db)
	if s.shared.replica, err = os.Hostname(); err != nil {
		return err
	}
	for told := ""; ; time.Sleep(sharedPoll) {
		err := s.shared.ledger.Sync()
		if err == nil {
			break
		}
		if e, ok := errors.AsType[*shareddb.Error](err); ok && e.Lasting {
			return fmt.Errorf("%s: %w", d.At, e)
		} else if errors.Is(err, shareddb.ErrNewer) {
			return fmt.Errorf("%s: %w", d.At, err)
		}
		if err.Error() != told {
			told = err.Error()
			fmt.Fprintf(os.Stderr, "postern: waiting to serve: %s\n", told)
		}
	}
	rules := s.sharedRules()
	if rules == nil {
		return nil
	}
	next, err := s.withAnswers(rules)
	if err != nil {
		return fmt.Errorf("the lasting answers don't fit the policy: %w\n  to list them: postern approvals --lasting", err)
	}
	s.policy, s.reloading.answers = next, rules
	s.current.Store(next)
	return nil
}

func openDatabase(pol *policy.Policy, d policy.Database, env []string) (*shareddb.DB, error) {
	return shareddb.Open(context.Background(), d, secret.Places{Environ: env, Client: dial.OwnClient(pol, env)})
}

// OpenDatabase is for a command that acts on a gateway's replicas. It returns nil
// if the policy has no database, and otherwise wants the trust that serve wants.
func OpenDatabase(p *project.Project, pol *policy.Policy, flags project.Flags, trust bool) (*shareddb.DB, error) {
	d, ok := pol.Database()
	if !ok {
		return nil, nil
	}
	var writable []string
	if p.HasHadSandbox() {
		var err error
		if writable, err = p.Writable(pol); err != nil {
			return nil, err
		}
	}
	exposed := func(doc policy.Document) bool {
		return doc.Layer == policy.Project && flags.Policy == "" || p.Exposed(doc, writable)
	}
	if err := p.CheckTrust(pol, flags, exposed, trust); err != nil {
		return nil, err
	}
	env := sourceEnvironment(p, pol, writable)
	if err := checkSources(pol, writable, env); err != nil {
		return nil, err
	}
	return openDatabase(pol, d, env)
}

func (s *session) newBroker(p *policy.Policy, record func(audit.Event) (uint64, error)) *broker.Broker {
	return broker.New(broker.Config{Policy: p, Environ: s.environ, Workspace: s.project.Root, Record: record, Shared: s.shared.db, Seed: s.shared.seed})
}

// followShared exchanges questions and answers with the other replicas, until stop is called.
func (s *session) followShared() (stop func()) {
	db := s.shared.db
	if db == nil {
		return func() {}
	}
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		poster := replica.Poster{DB: db, Queue: s.questions}
		defer poster.Withdraw()
		var failed error
		for swept := time.Now(); ; {
			select {
			case <-quit:
				return
			case <-time.After(sharedPoll):
			}
			err := s.shared.ledger.Sync()
			if s.takeSharedRules() { // one may have lapsed, with or without the database
				s.questions.Review()
			}
			if err == nil {
				err = poster.Exchange()
			}
			if err == nil && time.Since(swept) > sweepPause {
				swept, err = time.Now(), db.Sweep()
			}
			if (err == nil) != (failed == nil) {
				s.noteDatabase(err)
			}
			failed = err
		}
	}()
	return func() {
		close(quit)
		<-done
		db.Close()
	}
}

// noteDatabase tells of the start or the end of an outage.
func (s *session) noteDatabase(err error) {
	e := audit.Event{Kind: audit.Policy, Reason: audit.Reloaded, Policy: s.currentPolicy().Digest(), Message: "the database is back"}
	if err != nil {
		e = audit.Event{Kind: audit.Policy, Reason: audit.Kept, Message: fmt.Sprintf("kept the answers and tokens at hand: %v", err)}
	}
	_, _ = s.record(e) // a log that fails stops the traffic itself
	s.notices.tell(e.Message)
}
