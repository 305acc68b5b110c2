package digest

import (
	"time"

	"github.com/postern/postern/audit"
)

// recall is how many events later a refusal can still take a decision back.
// One that comes later than that ends a connection which did carry traffic.
const recall = 1 << 13

// firstRequest is how many events after its connection a plain request is still known to be on it.
const firstRequest = 256

// A counted is a decision that let something out, and where it was counted.
type counted struct {
	seq        uint64
	time       time.Time
	decision   audit.Decision
	group      *Group
	credential *Credential
	// These are of a connection, until it has a result.
	host string
	port uint16
}

type sums struct {
	events         int
	start, end     audit.Event
	last, reloaded time.Time
	sent, received int64
	traffic        Traffic
	groups         groups
	credentials    credentials
	recent         [recall]counted
}

func newSums() *sums { return &sums{credentials: credentials{}} }

func (s *sums) add(e *audit.Event) {
	s.events++
	s.last = e.Time
	switch e.Kind {
	case audit.Run:
		if e.Phase == audit.End {
			s.end = *e
			return
		}
		s.start, s.end = *e, audit.Event{}
		clear(s.recent[:])
	case audit.DNS, audit.Connect, audit.HTTP:
		s.decide(e)
	case audit.Result:
		s.sent, s.received = s.sent+e.Sent, s.received+e.Received
		c := s.earlier(e)
		if c == nil {
			return
		}
		if c.host, c.port = "", 0; c.credential != nil && e.Reason == audit.NoSecret {
			c.credential.Uses--
			c.credential.Failures++
			c.credential = nil
		}
	case audit.Exec, audit.File:
		if e.Blocked() {
			s.groups.add(e)
		}
	case audit.SSH: // its connection counts as the traffic
		if !e.Blocked() {
			s.credentials.use(e)
			return
		}
		s.groups.add(e)
		if c := s.credentials.of(e); c != nil && e.Reason == audit.NoSecret {
			c.Failures++
		}
	case audit.Token:
		s.credentials.token(e)
	case audit.Policy:
		if e.Reason == audit.Reloaded {
			s.reloaded = e.Time
		}
	default:
	}
}

func (s *sums) decide(e *audit.Event) {
	switch {
	case e.Blocked():
		if c := s.earlier(e); c != nil {
			s.takeBack(c)
		}
		s.traffic.add(e.Time, audit.Deny, e.Times())
		s.groups.add(e)
	case e.Decision != audit.Allow && e.Decision != audit.Monitor:
	case e.Kind == audit.DNS, e.Door == audit.ExposeDoor: // nothing goes out
	case e.Kind == audit.Connect && e.Inspect: // each request on it counts
	default:
		c := counted{seq: e.Seq, time: e.Time, decision: e.Decision, credential: s.credentials.use(e)}
		if e.Kind == audit.Connect {
			c.host, c.port = e.Host, e.Port
		} else if carrier := s.carrierOf(e); carrier != nil {
			s.takeBack(carrier)
		}
		if e.Decision == audit.Monitor {
			c.group = s.groups.add(e)
		}
		s.traffic.add(e.Time, e.Decision, 1)
		s.recent[e.Seq%recall] = c
	}
}

// earlier returns the counted decision that e follows from, if there is one.
func (s *sums) earlier(e *audit.Event) *counted {
	if c := &s.recent[e.Of%recall]; e.Of != 0 && c.seq == e.Of {
		return c
	}
	return nil
}

// carrierOf returns the connection that was counted as a tunnel, and turns out to
// carry e in plain HTTP. The log does not link the two.
func (s *sums) carrierOf(e *audit.Event) *counted {
	for back := uint64(1); !e.Inspect && back < min(e.Seq, firstRequest); back++ {
		if c := &s.recent[(e.Seq-back)%recall]; c.port == e.Port && c.seq == e.Seq-back && c.host == e.Host {
			return c
		}
	}
	return nil
}

func (s *sums) takeBack(c *counted) {
	s.traffic.add(c.time, c.decision, -1)
	if c.group != nil {
		c.group.Count--
	}
	if c.credential != nil {
		c.credential.Uses--
	}
	*c = counted{}
}

func (s *sums) summary(maxGroups int) Summary {
	groups, more := s.groups.recent(maxGroups)
	return Summary{
		Events: s.events, Start: s.start, End: s.end, Last: s.last, Reloaded: s.reloaded,
		Total: s.traffic.total(), Sent: s.sent, Received: s.received, Traffic: s.traffic.clone(),
		Groups: groups, MoreGroups: more, Credentials: s.credentials.list(),
	}
}
