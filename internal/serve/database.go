package serve

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/secret/shareddb"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/session/replica"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

const (
	// syncPeriod is how often a replica polls the database.
	syncPeriod = 250 * time.Millisecond
	// sweepPeriod is how often it deletes expired rows.
	sweepPeriod = time.Minute
)

// OpenDatabase opens the policy's shared database for a command that acts on a gateway's
// replicas. It needs the same trust as Serve, and returns nil if the policy has no database.
func OpenDatabase(p *project.Project, pol *policy.Policy, flags project.Flags, trust bool) (db *shareddb.DB, err error) {
	if _, ok := pol.Database(); !ok {
		return nil, nil
	}
	s := &session.Session{Options: session.Options{Flags: flags, Trust: trust, Logger: hclog.NewNullLogger()}, Project: p, Initial: pol}
	if p.HasHadSandbox() {
		if s.Writable, err = p.Writable(pol); err != nil {
			return nil, err
		}
	}
	if err := checkTrust(s); err != nil {
		return nil, err
	}
	return openDatabase(s)
}

func openDatabase(s *session.Session) (*shareddb.DB, error) {
	if d, ok := s.Initial.Database(); ok {
		return shareddb.Open(context.Background(), d, s.Places)
	}
	return nil, nil
}

// replicas connects a server to the others that use its database. They share their open
// questions, and the answers that have become rules.
type replicas struct {
	*session.Session
	db       *shareddb.DB
	ledger   *replica.Ledger
	hostname string
}

// joinReplicas adds the stored answers to the initial policy, or returns nil if db is nil.
// It waits for the database, because without those answers the server would not know what
// has been rejected.
func (s *server) joinReplicas(db *shareddb.DB) (r *replicas, err error) {
	if db == nil {
		return nil, nil
	}
	s.Defer("database", db.Close)
	r = &replicas{Session: s.Session, db: db, ledger: replica.NewLedger(db)}
	if r.hostname, err = os.Hostname(); err != nil {
		return nil, err
	}
	for shown := ""; ; time.Sleep(syncPeriod) {
		err := r.ledger.Sync()
		if err == nil {
			break
		}
		block, _ := s.Initial.Database()
		if e, ok := errors.AsType[*shareddb.Error](err); ok && e.Lasting {
			return nil, fmt.Errorf("%s: %w", block.At, e)
		} else if errors.Is(err, shareddb.ErrNewer) {
			return nil, fmt.Errorf("%s: %w", block.At, err)
		}
		if err.Error() != shown {
			shown = err.Error()
			fmt.Fprintf(os.Stderr, "postern: waiting to serve: %s\n", shown)
		}
	}
	if rules := r.rules(); rules != nil {
		if err := s.InitAnswers(rules); err != nil {
			return nil, fmt.Errorf("the lasting answers don't fit the policy: %w\n  to list them: postern approvals --lasting", err)
		}
	}
	return r, nil
}

// rules returns the stored answers as HCL.
func (r *replicas) rules() (rules []string) {
	for _, a := range r.ledger.Answers() {
		rules = append(rules, a.Rule)
	}
	return rules
}

// addRule turns an answer into a rule for every replica. It stores only a rule that the
// policy accepts, and puts it in force only once it is stored.
func (r *replicas) addRule(rule draft.Rule, q approval.Question, a approval.Answer) error {
	if _, err := rule.Alone(); err != nil {
		return err
	}
	// A stored rule is in the same layer as the flags, however long it lasts.
	if err := r.Project.CheckLimit(rule, true); err != nil {
		return err
	}
	stored := replica.Lasting{ID: q.Run + "-" + q.ID, Client: q.Client, By: a.By, Time: time.Now().UTC().Truncate(time.Second)}
	if a.Scope == audit.ForRun {
		stored.Expires = stored.Time.Add(approval.SharedRun)
	}
	rule.Expires = stored.Expires
	stored.Rule = rule.BlockFor(q.Client, rule.Label()+" #"+stored.ID)
	if _, err := r.TryAnswers([]string{stored.Rule}); err != nil {
		return err
	}
	if err := r.ledger.Add(stored); err != nil {
		return fmt.Errorf("an answer that lasts must reach every replica, so for now it can only be for once: %w", err)
	}
	r.SetAnswers(r.rules)
	return nil
}

// sync exchanges questions and answers with the other replicas until ctx ends.
func (r *replicas) sync(ctx context.Context) {
	poster := replica.Poster{DB: r.db, Queue: r.Questions}
	defer poster.Withdraw()
	swept, wasDown := time.Now(), false
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(syncPeriod):
		}
		err := r.ledger.Sync()
		if r.SetAnswers(r.rules) { // An answer can expire even while the database is down.
			r.Questions.Review()
		}
		if err == nil {
			err = poster.Exchange()
		}
		if err == nil && time.Since(swept) > sweepPeriod {
			swept, err = time.Now(), r.db.Sweep()
		}
		if err != nil && !wasDown {
			r.Report(audit.Event{Kind: audit.Policy, Reason: audit.Kept, Message: fmt.Sprintf("kept the answers and tokens at hand: %v", err)})
		} else if err == nil && wasDown {
			r.Report(audit.Event{Kind: audit.Policy, Reason: audit.Reloaded, Policy: r.Current().Digest(), Message: "the database is back"})
		}
		wasDown = err != nil
	}
}
