// Package summary joins the events of a log into one account of each look-up,
// connection and request: what the policy said, and what came of it.
package summary

import (
	"net/netip"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/policy"
)

const (
	// window is how many attempts wait for what follows from them. What follows
	// later than that is an attempt of its own, or is dropped if it is a result.
	window = 4096
	// cutAt is where a log cuts a client's text.
	cutAt = 2048
)

// An Outcome is how an attempt ended.
type Outcome int

// The outcomes.
const (
	Passed     Outcome = iota // a rule, the mode or an answer let it out
	Denied                    // by a deny rule
	Guarded                   // by the address guard
	Unmatched                 // for want of a rule
	Rejected                  // by the answer to a question
	Unanswered                // a question got no answer
	Faulted                   // for a reason that is not the rules', such as a wrong server name
)

// An Attempt is a look-up, connection or request.
type Attempt struct {
	Kind audit.Kind
	// Request has no port for a look-up, and no method unless Kind is HTTP.
	policy.Request
	Type string // of a look-up
	// Repeats is how many more refusals like it the log only counted.
	Repeats int

	Outcome Outcome
	// Decision is the policy's own word, which is Ask whatever the answer was.
	Decision     audit.Decision
	Reason       audit.Reason
	Rule, Source string
	Credential   string
	Forwarded    bool // a look-up went to a real server
	// Carrier says that a connection's requests are logged one by one.
	Carrier bool

	// Address is where the target was dialled or refused, if that is known.
	Address         netip.Addr
	Reached, Failed bool // neither, if the log has no result
	Sent, Received  int64
}

// PathIsCut reports whether the log may hold only the start of the path.
func (a *Attempt) PathIsCut() bool { return len(a.Path) >= cutAt-4 }

// String names the attempt. Its method and path are the sandbox's text.
func (a *Attempt) String() string {
	switch a.Kind {
	case audit.DNS:
		return a.Target.Host.String()
	case audit.HTTP:
		return a.Method + " " + a.Target.String() + a.Path
	default:
		return a.Target.String()
	}
}

// A Joiner takes a log's events in order, in bounded memory.
type Joiner struct {
	// Each gets every attempt, and may keep it.
	Each func(*Attempt)

	run     string
	waiting map[uint64]*Attempt
	order   [window]uint64 // a ring of the keys of waiting
	next    int
}

// Add takes the next event.
func (j *Joiner) Add(e *audit.Event) {
	if e.Run != j.run {
		j.Flush()
		j.run = e.Run
	}
	earlier := j.waiting[e.Of]
	switch e.Kind {
	case audit.Result:
		if earlier != nil {
			earlier.finish(e)
			j.release(e.Of)
		}
	case audit.DNS, audit.Connect, audit.HTTP:
		a := read(e)
		if a == nil {
			return
		}
		if earlier != nil {
			delete(j.waiting, e.Of)
			a.follow(earlier)
		}
		if e.Kind == audit.DNS || e.Decision == audit.Deny || e.Seq == 0 {
			j.Each(a)
			return
		}
		j.release(j.order[j.next])
		if j.waiting == nil {
			j.waiting = map[uint64]*Attempt{}
		}
		j.release(e.Seq)
		j.waiting[e.Seq], j.order[j.next], j.next = a, e.Seq, (j.next+1)%window
	default:
	}
}

// Flush hands over the attempts that still wait. Call it after the last event.
func (j *Joiner) Flush() {
	for i := 0; len(j.waiting) > 0 && i < window; i++ {
		j.release(j.order[(j.next+i)%window])
	}
}

func (j *Joiner) release(seq uint64) {
	if a := j.waiting[seq]; a != nil {
		delete(j.waiting, seq)
		j.Each(a)
	}
}

// read returns nil for what no rule could be about.
func read(e *audit.Event) *Attempt {
	host, err := policy.ParseHost(e.Host)
	if err != nil || e.Door == audit.ExposeDoor || e.Reason == audit.Local || e.Kind != audit.DNS && e.Port == 0 {
		return nil
	}
	a := &Attempt{
		Kind: e.Kind, Request: policy.Request{Target: policy.Target{Host: host, Port: e.Port}}, Type: e.Type, Repeats: e.Times() - 1,
		Outcome: outcome(e), Decision: e.Decision, Reason: e.Reason, Rule: e.Rule, Source: e.Source, Credential: e.Credential,
	}
	a.Address, _ = netip.ParseAddr(e.Address)
	switch e.Kind {
	case audit.HTTP:
		// The log has no scheme. On a port of no fixed use, only an inspected request can have had TLS.
		a.Method, a.Path, a.WebSocket = e.Method, e.Path, e.WebSocket
		a.Content, _ = payload.Described(e.Refs, e.Operations) // nil if the log has only a part
		a.TLS = e.Port == 443 || e.Port != 80 && e.Inspect && e.Reason != audit.PlainHTTP
	case audit.Connect:
		a.Carrier = a.Outcome == Passed && (e.Inspect || e.Port == 80 && !host.Addr().IsValid())
	default:
		a.Target.Port, a.Forwarded = 0, e.Message == "forwarded"
	}
	// An answer for the whole run is a rule from "approvals".
	if e.Reason == audit.Approved || a.Outcome == Rejected || a.Outcome == Unanswered || explain.Answered(e) {
		a.Decision = audit.Ask
		if a.Outcome == Denied {
			a.Outcome = Rejected
		}
	}
	return a
}

func outcome(e *audit.Event) Outcome {
	switch e.Decision {
	case audit.Allow, audit.Monitor:
		return Passed
	case audit.Ask:
		return Unanswered
	case audit.Deny:
	default:
		return Faulted
	}
	switch e.Reason {
	case audit.ByRule:
		return Denied
	case audit.SpecialAddress:
		return Guarded
	case audit.NoRule, audit.Expired, audit.PlainHTTP:
		// The log has no header, so it can't show which method was missing a rule.
		if strings.Contains(e.Message, "override header") {
			return Faulted
		}
		return Unmatched
	case audit.Rejected:
		return Rejected
	case audit.Unanswered, audit.QueueFull:
		return Unanswered
	default:
		return Faulted
	}
}

// follow keeps the ask rule of the question that a is the outcome of.
func (a *Attempt) follow(earlier *Attempt) {
	if a.Decision == audit.Ask && strings.HasPrefix(earlier.Rule, "ask.") {
		a.Rule, a.Source = earlier.Rule, earlier.Source
	}
}

func (a *Attempt) finish(result *audit.Event) {
	a.Sent, a.Received = result.Sent, result.Received
	a.Reached = result.Received > 0 || result.Status != 0 && result.Reason == ""
	a.Failed = !a.Reached && result.Reason != ""
	// On another port it is the address of a company's proxy.
	if at, err := netip.ParseAddrPort(result.Address); err == nil && at.Port() == a.Target.Port {
		a.Address = at.Addr()
	}
}
