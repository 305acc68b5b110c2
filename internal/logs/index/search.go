package index

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

// searchTime is the time limit of one call to Search, so that the page can show progress through gigabytes.
const searchTime = 150 * time.Millisecond

// A Topic is a bit set of categories by which the timeline can filter events.
type Topic uint16

// The topics. An event may have several.
const (
	Allowed Topic = 1 << iota
	Blocked
	Monitored
	Approvals
	Credentials
	Failures
	Runs // the start and end of runs, and the changes to them while they run
	Network
	Programs
	Files
)

func topicsOf(e *audit.Event) (t Topic) {
	switch {
	case e.Unexpected():
		t = Blocked
	case e.Kind == audit.Approval, explain.IsAction(e):
	case e.Decision == audit.Allow:
		t = Allowed
	case e.Decision == audit.Monitor:
		t = Monitored
	case e.Kind == audit.Result && e.Reason != "":
		t = Failures
	case e.Kind == audit.Run, e.Kind == audit.Policy:
		t = Runs
	}
	switch e.Kind {
	case audit.DNS, audit.Connect, audit.HTTP, audit.Result, audit.SSH, audit.Login:
		t |= Network
	case audit.Exec:
		t |= Programs
	case audit.File:
		t |= Files
	default:
	}
	if e.Question != "" || e.Kind == audit.Approval {
		t |= Approvals
	}
	if e.Credential != "" {
		t |= Credentials
	}
	return t
}

// A Query selects events, starting from the newest.
type Query struct {
	Topic Topic  // 0 for all
	Text  string // words that must each be somewhere in the event or its Row, in any case
	// These must equal the event's, as textfile.Printable shows it, if they are set.
	Host, Program, Credential string
	Group                     int            // only the events of the group with this ID; 0 for all
	Zone                      *time.Location // in which Text gives a time of day; nil for UTC

	Before int // only lines before this line number; 0 for all
	After  int // only lines after this line number
	Limit  int

	seq, of uint64 // only the event with this Seq or Of; 0 for all
}

// An Entry is an event and the number of its line.
type Entry struct {
	audit.Event
	Line int
}

// A Page is one batch of a Query's results. If time ran out, it has fewer entries than Limit, or none.
type Page struct {
	Entries []Entry // the newest first
	Next    int     // the Query.Before for the next page; 0 if nothing is left
	End     int     // the last line that had been read
}

// Search returns the next page of matches in the part of the log that has been read.
func (l *Log) Search(q Query) (Page, error) {
	l.mu.Lock()
	chunks := slices.Clone(l.chunks)
	f := newFilter(q, l.run)
	if q.Group != 0 {
		f.inGroup, _ = l.counter.Groups.Members(q.Group)
	}
	l.mu.Unlock()
	if q.Group != 0 && f.inGroup == nil {
		return Page{}, errors.New("that block is no longer listed")
	}
	p := Page{End: chunks.lines()}
	buf, began := make([]byte, readSize), time.Now()
	for _, c := range slices.Backward(chunks) {
		if q.Before != 0 && c.before+1 >= q.Before || c.before+c.lines <= q.After || q.Topic != 0 && c.topics&q.Topic == 0 {
			continue
		}
		data := buf[:c.size]
		if _, err := l.file.ReadAt(data, c.offset); err != nil {
			return Page{}, err
		}
		if f.mayMatch(data) {
			p.Entries = append(p.Entries, f.lastMatches(data, c.before, q.Limit-len(p.Entries))...)
		}
		reached := c.before + 1
		if len(p.Entries) == q.Limit {
			reached = p.Entries[q.Limit-1].Line
		} else if time.Since(began) < searchTime {
			continue
		}
		if reached > q.After+1 {
			p.Next = reached
		}
		break
	}
	return p, nil
}

// lastMatches returns the last matches in data, newest first. before is the number of lines ahead of data in
// the file.
func (f *filter) lastMatches(data []byte, before int, limit int) []Entry {
	ring, n := make([]Entry, limit), 0
	for rec, err := range audit.Read(bytes.NewReader(data)) {
		line := before + rec.Number
		if f.Before != 0 && line >= f.Before {
			break
		}
		if err == nil && line > f.After && f.matches(&rec.Event) {
			ring[n%limit] = Entry{rec.Event, line}
			n++
		}
	}
	found := make([]Entry, min(n, limit))
	for i := range found {
		found[i] = ring[(n-1-i)%limit]
	}
	return found
}

// maxRelated is more than the longest chain: a question, its outcome, a later refusal and the result.
const maxRelated = 6

// Related returns the event on a line, together with the decisions that it follows from and the events that
// follow from it, such as its result. The oldest is first.
func (l *Log) Related(line int) ([]Entry, error) {
	chain, err := l.first(Query{After: line - 1, Before: max(line, 0) + 1})
	if len(chain) == 0 {
		return nil, errors.Join(errors.New("the log has no such event"), err)
	}
	for more := chain; len(more) > 0 && more[0].Of != 0 && len(chain) < maxRelated; {
		more, err = l.first(Query{seq: more[0].Of, Before: more[0].Line})
		chain = slices.Concat(more, chain)
	}
	for more := chain[len(chain)-1:]; err == nil && len(more) > 0 && more[0].AwaitsResult() && len(chain) < maxRelated; {
		more, err = l.first(Query{of: more[0].Seq, After: more[0].Line})
		chain = append(chain, more...)
	}
	return chain, err
}

// AwaitsResult reports whether the event is a connection or request whose end a later event should record.
func (e *Entry) AwaitsResult() bool {
	return (e.Kind == audit.Connect || e.Kind == audit.HTTP) && !e.Blocked() && e.Seq != 0
}

// first returns the newest match, if there is one, however long the search takes.
func (l *Log) first(q Query) ([]Entry, error) {
	for q.Limit = 1; ; {
		p, err := l.Search(q)
		if q.Before = p.Next; len(p.Entries) > 0 || p.Next == 0 {
			return p.Entries, err
		}
	}
}
