package summary

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/policy"
)

func refusal(kind audit.Kind, host string, port uint16) audit.Event {
	return audit.Event{Kind: kind, Decision: audit.Deny, Reason: audit.NoRule, Host: host, Port: port}
}

func TestEventsThatOneRuleAllowsShareAGroup(t *testing.T) {
	lookup, web, other := refusal(audit.DNS, "a.test", 0), refusal(audit.Connect, "a.test", 443), refusal(audit.Connect, "a.test", 8443)
	txt := lookup
	txt.Type = "TXT"
	request := func(path string, reason audit.Reason) audit.Event {
		e := refusal(audit.HTTP, "a.test", 443)
		e.Method, e.Path, e.Inspect, e.Reason = "PUT", path, true, reason
		return e
	}
	for want, events := range map[string][]audit.Event{
		"3 a.test":                               {lookup, web, refusal(audit.Connect, "a.test", 80)},
		"3 a.test:8443":                          {lookup, other, lookup},
		"2 a.test:8443":                          {other, lookup},
		"2 a.test:443, 2 a.test:8443":            {web, lookup, other, other},
		"2 a.test:8443, 1 a.test:443":            {lookup, other, web},
		"1 a.test, 1 a.test (TXT)":               {lookup, txt},
		"1 PUT a.test:443/x, 1 PUT a.test:443/y": {request("/x", audit.NoRule), request("/y", audit.NoRule)},
		"2 a.test:443":                           {request("/x", audit.ByRule), request("/y", audit.ByRule)},
	} {
		gs := Groups{Max: 10}
		for _, e := range events {
			gs.add(&e)
		}
		var got []string
		for g := range gs.ByCount() {
			got = append(got, fmt.Sprint(g.Count, " ", g.Subject()))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}

func TestAFloodOfNamesHidesNoFrequentBlock(t *testing.T) {
	const size = 10000
	c := Counter{Groups: Groups{Max: size}}
	for i := range 5 * size {
		if c.Add(new(refusal(audit.Connect, fmt.Sprint("n", i, ".test"), 443))); i >= 2*size && i%100 == 0 {
			c.Add(new(refusal(audit.Connect, "late.test", 443)))
		}
	}
	all, total := slices.Collect(c.Groups.ByCount()), c.Totals().Blocked
	if top := all[0]; top.Event.Host != "late.test" || top.Count != 300 || len(all) > size || total != 5*size+300 {
		t.Errorf("got %s %d times on top of %d groups, and %d events in all", top.Event.Host, top.Count, len(all), total)
	}
}

func TestAFloodOfNamesLeavesTheTableInOrder(t *testing.T) {
	const size = 80
	gs := Groups{Max: size}
	for i := range 3*size + 1 {
		gs.add(new(refusal(audit.Connect, fmt.Sprint("n", i, ".test"), 443)))
	}
	if !slices.IsSortedFunc(gs.all, byCount) {
		t.Error("the table is out of order, so each drop needs a full sort")
	}
	for id := gs.clock - size/8 + 1; id <= gs.clock; id++ {
		if _, ok := gs.Find(id); !ok {
			t.Errorf("the recent group %d was dropped", id)
		}
	}
}

func TestAGroupKeepsLittleOfALongEvent(t *testing.T) {
	long := strings.Repeat("x", 1<<16)
	var s sample
	s.set(&audit.Event{Host: "a.test", Path: long, Message: long, User: "git", Args: []string{long, long}, Dir: long})
	c := s.event()
	if size := len(fmt.Sprint(c)); size > 3*maxLongText || c.Host != "a.test" || c.User != "git" || c.Args[1] != "..." {
		t.Errorf("the copy has %d bytes: %.200v", size, c)
	}
}

func TestOnlyTheLinkedConnectionCountsByItsRequests(t *testing.T) {
	at := func(seq, conn uint64, kind audit.Kind) audit.Event {
		return audit.Event{Seq: seq, Conn: conn, Kind: kind, Decision: audit.Allow, Host: "a.test", Port: 8080}
	}
	var c Counter
	var carriers []bool
	j := Joiner{Each: func(a *Attempt) {
		if a.Kind == audit.Connect {
			carriers = append(carriers, a.Carrier)
		}
	}}
	// Connection 2 is a tunnel. Request 4 came by itself, with an absolute URL.
	for _, e := range []audit.Event{at(1, 0, audit.Connect), at(2, 0, audit.Connect), at(3, 1, audit.HTTP), at(4, 0, audit.HTTP)} {
		c.Add(&e)
		j.Add(&e)
	}
	if j.Flush(); c.Totals().Allowed != 3 || !slices.Equal(carriers, []bool{true, false}) {
		t.Errorf("got %+v, and the carriers %v", c.Totals().Counts, carriers)
	}
}

func TestEveryAttemptIsDeliveredOnceInBoundedMemory(t *testing.T) {
	delivered := 0
	j := Joiner{Each: func(*Attempt) { delivered++ }}
	for seq := range uint64(3 * window) {
		j.Add(&audit.Event{Seq: seq, Kind: audit.Connect, Decision: audit.Allow, Host: "a.test", Port: 443})
	}
	held := len(j.linker.bySeq)
	if j.Flush(); held != window || delivered != 3*window {
		t.Errorf("%d were held, and %d delivered", held, delivered)
	}
}

func TestThePolicysOverrideMessageIsRecognized(t *testing.T) {
	pol, err := policy.Load(policy.Config{Answers: "allow \"a\" {\nhosts = [\"a.test\"]\nmethods = [\"GET\"]\n}"})
	if err != nil {
		t.Fatal(err)
	}
	for request, want := range map[string]bool{"GET https://a.test/": true, "PUT https://a.test/": false} {
		q, _ := policy.ParseRequest(request)
		q.Overrides = []string{"DELETE"}
		if e := explain.Decided(audit.Event{}, pol.DecideRequest(q)); !e.Blocked() || e.OverrideRefused() != want {
			t.Errorf("%s: %+v", request, e)
		}
	}
}

func TestLiveAnnouncesEachGroupOnce(t *testing.T) {
	var l Live
	var end strings.Builder
	reverse := refusal(audit.DNS, "7.113.0.203.in-addr.arpa", 0)
	told := l.Add(&reverse, 1)
	if l.WriteSummary(&end); told || end.Len() > 0 {
		t.Errorf("a reverse lookup reached the terminal: %s", &end)
	}
	announced := 0
	for i := range 4 * maxLiveGroups {
		if l.Add(new(refusal(audit.Connect, fmt.Sprint("n", i/2, ".test"), 443)), 0) {
			announced++
		}
	}
	if announced != maxAnnounced || l.Add(&audit.Event{Kind: audit.Result, Reason: audit.Timeout}, 0) ||
		!l.Add(&audit.Event{Kind: audit.Result, Reason: audit.NoSecret}, 0) {
		t.Errorf("%d blocks were announced; of the failures, only postern's own should be", announced)
	}
}
