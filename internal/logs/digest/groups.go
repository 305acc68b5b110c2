package digest

import (
	"cmp"
	"container/list"
	"slices"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

const (
	keptGroups  = 2000
	maxPrograms = 3
)

// A Group is refusals, or what monitor mode let out, that one change would mend.
type Group struct {
	ID       int         // higher for a group that began later
	Event    audit.Event // the last one, unless that is a look-up and an earlier one says more
	Varied   bool        // its requests differ in method or path
	Count    int
	Last     time.Time
	Programs []string
}

type groupKey struct {
	decision                       audit.Decision
	reason                         audit.Reason
	host, method, path, rule, kind string
	client, action, widens         string
	port                           uint16
	webSocket                      bool
}

// keyOf parts events as their narrowest rules do.
func keyOf(e *audit.Event) groupKey {
	k := groupKey{decision: e.Decision, reason: e.Reason, host: e.Host, rule: e.Rule, client: e.Client, widens: e.Widens, action: explain.ActionKey(e)}
	if e.Port != 80 && e.Port != 443 {
		k.port = e.Port
	}
	if e.Inspect && e.Reason != audit.ByRule {
		k.method, k.path, k.webSocket = e.Method, e.Path, e.WebSocket
	}
	if e.Type == "SRV" || e.Type == "TXT" {
		k.kind = e.Type
	}
	return k
}

// groups forgets the one that was seen longest ago, so that a flood of names can't hide a new block.
type groups struct {
	byKey  map[groupKey]*list.Element
	order  list.List // of *Group, the last seen first
	lastID int
}

func (gs *groups) add(e *audit.Event) *Group {
	key := keyOf(e)
	at := gs.byKey[key]
	if at == nil {
		if gs.byKey == nil {
			gs.byKey = map[groupKey]*list.Element{}
		} else if len(gs.byKey) == keptGroups {
			delete(gs.byKey, keyOf(&gs.order.Remove(gs.order.Back()).(*Group).Event))
		}
		gs.lastID++
		at = gs.order.PushFront(&Group{ID: gs.lastID})
		gs.byKey[key] = at
	}
	gs.order.MoveToFront(at)
	g := at.Value.(*Group)
	if e.Kind != audit.DNS || g.Event.Port == 0 {
		g.Varied = g.Varied || g.Event.Port != 0 && (e.Method != g.Event.Method || e.Path != g.Event.Path)
		g.Event = *e
	}
	g.Count += e.Times()
	g.Last = e.Time
	g.Programs = withNew(g.Programs, e.Program, maxPrograms)
	return g
}

// withNew never changes what is in items, so a copy of the slice stays good.
func withNew(items []string, item string, limit int) []string {
	if item == "" || len(items) == limit || slices.Contains(items, item) {
		return items
	}
	return append(items, item)
}

// recent orders by ID, which keeps a group in its place while its count grows.
func (gs *groups) recent(limit int) (found []Group, more bool) {
	at := gs.order.Front()
	for ; at != nil && len(found) < limit; at = at.Next() {
		if g := at.Value.(*Group); g.Count > 0 {
			found = append(found, *g)
		}
	}
	slices.SortFunc(found, func(a, b Group) int { return cmp.Compare(b.ID, a.ID) })
	return found, at != nil
}

func (gs *groups) find(id int) (Group, bool) {
	for at := gs.order.Front(); at != nil; at = at.Next() {
		if g := at.Value.(*Group); g.ID == id {
			return *g, true
		}
	}
	return Group{}, false
}
