package throttle

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
)

// A key is what makes two events the same. The program is not in it: in a flood most have none.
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

// cost is how many lines an event is worth, by the text that a client can choose.
func cost(e *audit.Event) int {
	size := len(e.Host) + len(e.Method) + len(e.Path) + len(e.Message) + len(e.Dir) + len(e.User)
	for _, list := range [...][]string{e.Args, e.Refs, e.Operations} {
		for _, text := range list {
			size += len(text) + len(`"",`)
		}
	}
	return 1 + size/lineSize
}

// nameless keeps of e only what comes from a short list.
func nameless(e *audit.Event) audit.Event {
	return audit.Event{
		Kind: e.Kind, Door: e.Door, Decision: audit.Deny, Reason: e.Reason, Client: e.Client, Count: e.Count,
		Message: "too many different ones came to name each",
	}
}

// A group is the first of some equal events, with their count.
type group struct {
	key   key
	event audit.Event
	cost  int
}

func newGroup(e *audit.Event) *group {
	g := &group{event: *e, cost: cost(e)}
	// Each may be a small part of a long request.
	for _, text := range []*string{&g.event.Host, &g.event.Method, &g.event.Path, &g.event.Dir} {
		*text = strings.Clone(*text)
	}
	g.key = keyOf(&g.event)
	return g
}

func (g *group) add(e *audit.Event) {
	g.event.Count, g.event.Program = g.event.Times()+e.Times(), cmp.Or(g.event.Program, e.Program)
}
