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
	block := pol.Settings().Database
	if block == nil {
		return nil, nil
	}
	s := &server{Session: &session.Session{Options: session.Options{Flags: flags, Trust: trust, Logger: hclog.NewNullLogger()}, Project: p, Initial: pol}}
	if p.HasHadSandbox() {
		if s.Writable, err = p.Writable(pol); err != nil {
			return nil, err
		}
	}
	if err := s.trustPolicy(); err != nil {
		return nil, err
	}
	return shareddb.Open(context.Background(), *block, s.Places)
}

// joinReplicas opens the policy's database, if it has one, and adds the stored answers to the
// initial policy. It waits for them, or the server would not know what has been rejected.
func (s *server) joinReplicas() (err error) {
	block := s.Initial.Settings().Database
	if block == nil {
		return nil
	}
	if s.db, err = shareddb.Open(context.Background(), *block, s.Places); err != nil {
		return err
	}
	s.Defer("database", s.db.Close)
	s.ledger = replica.NewLedger(s.db)
	if s.hostname, err = os.Hostname(); err != nil {
		return err
	}
	for shown := ""; ; time.Sleep(syncPeriod) {
		err := s.ledger.Sync()
		if err == nil {
			break
		}
		if e, ok := errors.AsType[*shareddb.Error](err); ok && e.Lasting {
			return fmt.Errorf("%s: %w", block.At, e)
		} else if errors.Is(err, shareddb.ErrNewer) {
			return fmt.Errorf("%s: %w", block.At, err)
		}
		if err.Error() != shown {
			shown = err.Error()
			fmt.Fprintf(os.Stderr, "postern: waiting to serve: %s\n", shown)
		}
	}
	if rules := s.sharedRules(); rules != nil {
		if err := s.InitAnswers(rules); err != nil {
			return fmt.Errorf("the lasting answers don't fit the policy: %w\n  to list them: postern approvals --lasting", err)
		}
	}
	return nil
}

// sharedRules returns the stored answers as HCL.
func (s *server) sharedRules() (rules []string) {
	for _, a := range s.ledger.Answers() {
		rules = append(rules, a.Rule)
	}
	return rules
}

// addSharedRule turns an answer into a rule for every replica. It stores only a rule that the
// policy accepts, and puts it in force only once it is stored.
func (s *server) addSharedRule(rule draft.Rule, q approval.Question, a approval.Answer) error {
	if _, err := rule.Alone(); err != nil {
		return err
	}
	// A stored rule is in the same layer as the flags, however long it lasts.
	if err := s.Project.CheckLimit(rule, true); err != nil {
		return err
	}
	stored := replica.Lasting{ID: q.Run + "-" + q.ID, Client: q.Client, By: a.By, Time: time.Now().UTC().Truncate(time.Second)}
	if a.Scope == audit.ForRun {
		stored.Expires = stored.Time.Add(approval.SharedRun)
	}
	rule.Expires = stored.Expires
	stored.Rule = rule.BlockFor(q.Client, rule.Label()+" #"+stored.ID)
	if _, err := s.TryAnswers([]string{stored.Rule}); err != nil {
		return err
	}
	if err := s.ledger.Add(stored); err != nil {
		return fmt.Errorf("an answer that lasts must reach every replica, so for now it can only be for once: %w", err)
	}
	s.SetAnswers(s.sharedRules)
	return nil
}

// syncReplica exchanges questions and answers with the other replicas until ctx ends.
func (s *server) syncReplica(ctx context.Context) {
	poster := replica.Poster{DB: s.db, Queue: s.Questions}
	defer poster.Withdraw()
	swept, wasDown := time.Now(), false
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(syncPeriod):
		}
		err := s.ledger.Sync()
		if s.SetAnswers(s.sharedRules) { // An answer can expire even while the database is down.
			s.Questions.Review()
		}
		if err == nil {
			err = poster.Exchange()
		}
		if err == nil && time.Since(swept) > sweepPeriod {
			swept, err = time.Now(), s.db.Sweep()
		}
		if err != nil && !wasDown {
			s.Report(audit.Event{Kind: audit.Policy, Reason: audit.Kept, Message: fmt.Sprintf("kept the answers and tokens at hand: %v", err)})
		} else if err == nil && wasDown {
			s.Report(audit.Event{Kind: audit.Policy, Reason: audit.Reloaded, Policy: s.Current().Digest(), Message: "the database is back"})
		}
		wasDown = err != nil
	}
}
