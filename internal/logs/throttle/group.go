package throttle

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
)

// A key identifies events that can share one line. It leaves out the program, which most events in a flood
// lack.
type key struct {
	kind                                  audit.Kind
	door                                  audit.Door
	reason                                audit.Reason
	of                                    uint64
	port                                  uint16
	client, host, recordType, rule, lists string
	method, path, message, user           string
}

func keyOf(e *audit.Event) key {
	return key{
		e.Kind, e.Door, e.Reason, e.Of, e.Port,
		e.Client, e.Host, e.Type, e.Rule, strings.Join(slices.Concat(e.Args, e.Refs, e.Operations), "\x00"),
		e.Method, e.Path, e.Message, e.User,
	}
}

// cost returns how many lines of the budget an event uses, by the size of the text that a client can choose.
func cost(e *audit.Event) int {
	size := len(e.Host) + len(e.Method) + len(e.Path) + len(e.Message) + len(e.Dir) + len(e.User)
	for _, list := range [...][]string{e.Args, e.Refs, e.Operations} {
		for _, text := range list {
			size += len(text) + len(`"",`)
		}
	}
	return 1 + size/lineSize
}

// withoutClientText returns e without any text that a client chooses, so that a flood of different names shares a few
// groups.
func withoutClientText(e *audit.Event) audit.Event {
	return audit.Event{
		Kind: e.Kind, Door: e.Door, Decision: audit.Deny, Reason: e.Reason, Client: e.Client, Count: e.Count,
		Message: "too many different ones came to name each",
	}
}

// A group holds the first of several equal events, with their number in its Count.
type group struct {
	key   key
	event audit.Event
	cost  int
}

func newGroup(e *audit.Event) *group {
	g := &group{event: *e, cost: cost(e)}
	// Copy these, since each may be a substring that keeps a long request in memory.
	for _, text := range []*string{&g.event.Host, &g.event.Method, &g.event.Path, &g.event.Dir} {
		*text = strings.Clone(*text)
	}
	g.key = keyOf(&g.event)
	return g
}

func (g *group) add(e *audit.Event) {
	g.event.Count, g.event.Program = g.event.Times()+e.Times(), cmp.Or(g.event.Program, e.Program)
}
