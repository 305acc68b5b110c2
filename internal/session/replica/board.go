// Package replica carries questions and answers between a gateway's replicas, through their database.
//
// A question stays with the replica whose client waits for it. That replica
// posts what it has open, and takes the answers that are left for it. The
// answers that last are in the Ledger, which every replica follows.
package replica

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/postern/postern/internal/secret/shareddb"
	"github.com/postern/postern/internal/session/approval"
)

const (
	// postLife is how long the questions of a replica that was killed are still listed.
	postLife = 10 * time.Second
	// replyWait is how long an answer waits for its replica.
	replyWait = 15 * time.Second
	replyPoll = 50 * time.Millisecond

	questionsKind shareddb.Kind = "questions" // by run
	replyKind     shareddb.Kind = "reply"     // by the name of its order
)

func ordersFor(run string) shareddb.Kind { return shareddb.Kind("answer " + run) }

// An order names its question by the time too, so that it can't be played again for a later one with the same id.
type order struct {
	Question string          `json:"question"`
	Asked    time.Time       `json:"asked"`
	Answer   approval.Answer `json:"answer"`
}

type reply struct {
	Answer approval.Answer `json:"answer"`
	Error  string          `json:"error,omitempty"`
}

func post[T any](db *shareddb.DB, life time.Duration, kind shareddb.Kind, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return db.PutFor(life, kind, name, data)
}

// Questions returns the questions that wait on any replica.
func Questions(db *shareddb.DB) ([]approval.Question, error) {
	entries, err := db.List(questionsKind)
	var all []approval.Question
	for _, e := range entries {
		var some []approval.Question
		err = errors.Join(err, json.Unmarshal(e.Data, &some))
		all = append(all, some...)
	}
	return all, err
}

// Answer has q's replica take an answer, and returns it with its scope filled in.
func Answer(db *shareddb.DB, q approval.Question, a approval.Answer) (approval.Answer, error) {
	name := rand.Text()
	if err := post(db, replyWait, ordersFor(q.Run), name, order{q.ID, q.Time, a}); err != nil {
		return a, err
	}
	for deadline := time.Now().Add(replyWait); time.Now().Before(deadline); time.Sleep(replyPoll) {
		data, err := db.Get(replyKind, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var r reply
		if err == nil {
			err = json.Unmarshal(data, &r)
		}
		if err != nil {
			return a, fmt.Errorf("the answer was sent, but it is not known whether it was taken: %w", err)
		} else if r.Error != "" {
			return a, errors.New(r.Error)
		}
		return r.Answer, nil
	}
	return a, fmt.Errorf("replica %s has not confirmed the answer within %v; it may have stopped", q.Replica, replyWait)
}

// A Poster is one replica's side of the board. Set its first fields before use, by one goroutine.
type Poster struct {
	DB    *shareddb.DB
	Queue *approval.Queue

	posted   []approval.Question
	postedAt time.Time
	unsent   map[string]reply // by the name of its order
}

// Exchange takes the answers that have come, and posts the open questions. With none it sends nothing.
func (p *Poster) Exchange() error {
	if len(p.posted) > 0 {
		if err := p.takeOrders(); err != nil {
			return err
		}
	}
	// Before the replies, so that a question is off the list once its answer is confirmed.
	if err := p.postQuestions(); err != nil {
		return err
	}
	for name, r := range p.unsent {
		if err := errors.Join(post(p.DB, replyWait, replyKind, name, r), p.DB.Delete(ordersFor(p.Queue.Run), name)); err != nil {
			return err
		}
		delete(p.unsent, name)
	}
	return nil
}

func (p *Poster) takeOrders() error {
	entries, err := p.DB.List(ordersFor(p.Queue.Run))
	for _, e := range entries {
		var o order
		if _, taken := p.unsent[e.Name]; taken || json.Unmarshal(e.Data, &o) != nil {
			continue
		}
		r := reply{Error: fmt.Sprintf("question %.32q has been answered, or has timed out", o.Question)}
		if slices.ContainsFunc(p.Queue.Questions(), func(q approval.Question) bool { return q.ID == o.Question && q.Time.Equal(o.Asked) }) {
			answer, err := p.Queue.Answer(o.Question, o.Answer)
			if r = (reply{Answer: answer}); err != nil {
				r.Error = err.Error()
			}
		}
		if p.unsent == nil {
			p.unsent = map[string]reply{}
		}
		p.unsent[e.Name] = r
	}
	return err
}

func (p *Poster) postQuestions() (err error) {
	open := p.Queue.Questions()
	same := slices.EqualFunc(open, p.posted, func(a, b approval.Question) bool { return a.ID == b.ID && a.Waiting == b.Waiting })
	switch {
	case same && (len(open) == 0 || time.Since(p.postedAt) < postLife/5):
		return nil
	case len(open) == 0:
		err = p.DB.Delete(questionsKind, p.Queue.Run)
	default:
		err = post(p.DB, postLife, questionsKind, p.Queue.Run, open)
	}
	if err == nil {
		p.posted, p.postedAt = open, time.Now()
	}
	return err
}

// Withdraw takes the questions of a replica that stops off the list. If that fails they lapse.
func (p *Poster) Withdraw() {
	if len(p.posted) > 0 {
		_ = p.DB.Delete(questionsKind, p.Queue.Run)
	}
}
