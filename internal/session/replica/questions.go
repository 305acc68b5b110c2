// Package replica carries questions and answers between a gateway's replicas, through their database.
//
// A question belongs to the replica whose client is waiting. That replica publishes its open questions, and
// polls for the answers that are addressed to it. Answers that become rules are stored in the Ledger, which
// every replica polls.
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
	// postLife is how long a replica's questions stay listed after it is killed.
	postLife = 10 * time.Second
	// replyWait is how long a sender waits for the replica to confirm an answer.
	replyWait = 15 * time.Second
	replyPoll = 50 * time.Millisecond

	questionsKind shareddb.Kind = "questions" // stored by run ID
	replyKind     shareddb.Kind = "reply"     // by the name of the answer that it confirms
)

func answersFor(run string) shareddb.Kind { return shareddb.Kind("answer " + run) }

// A sentAnswer is an answer on its way to a replica. It names the question's time as well as its ID, so that
// it can't be replayed for a later question with the same ID.
type sentAnswer struct {
	Question string          `json:"question"`
	Asked    time.Time       `json:"asked"`
	Answer   approval.Answer `json:"answer"`
}

type reply struct {
	Answer approval.Answer `json:"answer"`
	Error  string          `json:"error,omitempty"`
}

func post(db *shareddb.DB, life time.Duration, kind shareddb.Kind, name string, value any) error {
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

// Answer sends an answer to the replica that has q, waits for it to be confirmed, and returns it with its
// scope filled in.
func Answer(db *shareddb.DB, q approval.Question, a approval.Answer) (approval.Answer, error) {
	name := rand.Text()
	if err := post(db, replyWait, answersFor(q.Run), name, sentAnswer{q.ID, q.Time, a}); err != nil {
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

// A Poster publishes one replica's questions and receives their answers. Set DB and Queue before use. It is
// not safe for concurrent use.
type Poster struct {
	DB    *shareddb.DB
	Queue *approval.Queue

	posted   []approval.Question
	postedAt time.Time
	unsent   map[string]reply // by the name of the answer that it confirms
}

// Exchange applies the answers that have arrived, and publishes the open questions. While there are no
// questions it does not contact the database.
func (p *Poster) Exchange() error {
	if len(p.posted) > 0 {
		if err := p.takeAnswers(); err != nil {
			return err
		}
	}
	// The list is updated before the replies are sent, so that a confirmed answer's question is no longer
	// listed.
	if err := p.postQuestions(); err != nil {
		return err
	}
	for name, r := range p.unsent {
		if err := errors.Join(post(p.DB, replyWait, replyKind, name, r), p.DB.Delete(answersFor(p.Queue.Run), name)); err != nil {
			return err
		}
		delete(p.unsent, name)
	}
	return nil
}

func (p *Poster) takeAnswers() error {
	entries, err := p.DB.List(answersFor(p.Queue.Run))
	for _, e := range entries {
		var o sentAnswer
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

// Withdraw removes the replica's questions when it stops. If that fails, they expire by themselves.
func (p *Poster) Withdraw() {
	if len(p.posted) > 0 {
		_ = p.DB.Delete(questionsKind, p.Queue.Run)
	}
}
