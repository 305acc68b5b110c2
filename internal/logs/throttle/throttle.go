// Package throttle keeps refusals from flooding the audit log, and from being lost while the log
// can't be written. In both cases it counts equal refusals in memory, and writes each count as one
// line as soon as it can.
package throttle

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/audit"
)

const (
	// By default each client may log burst refusals at once, and perSecond more each second.
	burst, perSecond = 10_000, 10
	// These are the same for refusals that anyone on the network can cause.
	publicBurst, publicPerSecond = 20, 2
	// lineSize is how much text counts as one line.
	lineSize = 512
	// period is how long a count waits to be written.
	period = time.Second
	// maxHeld bounds, in lines, what waits for a log that can't be written.
	maxHeld = 20_000
)

// A Log is safe for concurrent use.
type Log struct {
	write            func(audit.Event) (uint64, error)
	burst, perSecond int

	mu      sync.Mutex
	budgets map[string]*budget // by client
	held    []*group           // the oldest first
	byKey   map[key]*group
	lines   int   // that held is worth
	failure error // of the latest attempt to write what is held
	timer   *time.Timer
	closed  bool
}

// New returns a Log that writes through write.
func New(write func(audit.Event) (uint64, error)) *Log {
	return &Log{write: write, burst: burst, perSecond: perSecond, budgets: map[string]*budget{}, byKey: map[key]*group{}}
}

// NewPublic returns a Log with a much smaller budget, for refusals that anyone on the network
// can cause. record must lead to a Log from New. That one retries failed writes, so this one
// ignores errors: otherwise each retry would be counted again.
func NewPublic(record func(audit.Event) (uint64, error)) *Log {
	l := New(func(e audit.Event) (uint64, error) {
		seq, _ := record(e)
		return seq, nil
	})
	l.burst, l.perSecond = publicBurst, publicPerSecond
	return l
}

// Write is audit.Writer's, but a refusal that is only counted has the number 0.
// What would have been allowed and can't be written is kept as the refusal that it becomes.
func (l *Log) Write(e audit.Event) (uint64, error) {
	// A refusal that follows from an earlier line is no more frequent than that.
	if e.Blocked() && e.Of == 0 {
		return l.refusal(&e)
	}
	seq, err := l.write(e)
	if err != nil {
		l.missed(&e, err)
	}
	return seq, err
}

func (l *Log) refusal(e *audit.Event) (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.budgetOf(e.Client)
	b.recent++
	if b.flooded = b.flooded || !l.spend(b, cost(e), l.reserve()); b.flooded && !l.closed {
		l.hold(e, b)
		return 0, l.failure
	}
	seq, err := l.write(*e)
	if err != nil {
		l.failure = err
		l.hold(e, nil)
	}
	return seq, err
}

func (l *Log) missed(e *audit.Event, err error) {
	switch {
	case e.Kind == audit.Approval: // its clients are refused, each with an event
		return
	case e.Decision == audit.Allow, e.Decision == audit.Monitor:
		if e.Kind == audit.File {
			return // it has happened, and was no decision
		}
		e.Decision, e.Reason, e.Message = audit.Deny, audit.Unrecorded, "postern could not write its log, and does nothing unrecorded"
		e.Rule, e.Layer, e.Source, e.Credential = "", "", "", ""
	case e.Kind != audit.Result && !e.Blocked():
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
	l.hold(e, nil)
}

// hold counts e in its group. A new group is paid for from b, if that is not nil.
func (l *Log) hold(e *audit.Event, b *budget) {
	if l.closed {
		return
	}
	if l.timer == nil {
		l.timer = time.AfterFunc(period, l.tick)
	}
	k := keyOf(e)
	if l.byKey[k] == nil && (l.lines+cost(e) > maxHeld || b != nil && !l.spend(b, cost(e), 0)) {
		if !e.Blocked() {
			return // a result, whose decision is in the log
		}
		e = new(nameless(e))
		k = keyOf(e)
	}
	if g := l.byKey[k]; g != nil {
		g.add(e)
		return
	}
	g := newGroup(e)
	l.held, l.byKey[g.key], l.lines = append(l.held, g), g, l.lines+g.cost
}

func (l *Log) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	l.flush()
	busy := len(l.held) > 0
	for _, b := range l.budgets {
		b.flooded, b.recent = b.flooded && b.recent > l.perSecond, 0
		busy = busy || b.flooded
	}
	if busy {
		l.timer.Reset(period)
	} else {
		l.timer = nil
	}
}

func (l *Log) flush() {
	written := 0
	for _, g := range l.held {
		if _, l.failure = l.write(g.event); l.failure != nil {
			break
		}
		delete(l.byKey, g.key)
		written, l.lines = written+1, l.lines-g.cost
	}
	l.held = slices.Delete(l.held, 0, written)
}

// Close writes what is held, or says how many events are lost.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed = true; l.timer != nil {
		l.timer.Stop()
	}
	if l.flush(); len(l.held) == 0 {
		return nil
	}
	lost := 0
	for _, g := range l.held {
		lost += g.event.Times()
	}
	return fmt.Errorf("it lacks %d of the events: %w", lost, l.failure)
}

// A budget is a token bucket of lines.
type budget struct {
	left    float64
	filled  time.Time
	flooded bool // its refusals are counted, until a period has few
	recent  int  // refusals in this period
}

func (l *Log) budgetOf(client string) *budget {
	if l.budgets[client] == nil {
		l.budgets[client] = &budget{left: float64(l.burst + l.reserve()), filled: time.Now()}
	}
	return l.budgets[client]
}

// reserve is how many extra lines a budget has for counts alone, so that the first counts of a
// flood can still name their hosts.
func (l *Log) reserve() int { return l.burst / 100 }

// spend takes lines from b, and reports false if fewer than keep would be left.
func (l *Log) spend(b *budget, lines, keep int) bool {
	now := time.Now()
	b.left, b.filled = min(float64(l.burst+l.reserve()), b.left+now.Sub(b.filled).Seconds()*float64(l.perSecond)), now
	if b.left < float64(lines+keep) {
		return false
	}
	b.left -= float64(lines)
	return true
}
