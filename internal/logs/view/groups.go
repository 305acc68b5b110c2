package view

import (
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

// maxGroups bounds the memory that grouping needs, with the limits on a group's text.
const maxGroups = 10000

// groups count events by destination in bounded memory. When they are full the
// rarer half is dropped, so a flood of names can't hide one that keeps coming.
type groups struct {
	all     []*group
	spare   []*group
	byKey   map[uint64]*group
	seed    maphash.Seed // random, so nobody can make two keys collide
	events  int
	dropped int // events
	buf     []byte
}

// key hashes what sets an event's group apart. report.Fix is too slow to ask for each event.
func (gs *groups) key(e *audit.Event) uint64 {
	var method, path, record string
	if e.Reason == audit.NoRule && e.Inspect {
		method, path = e.Method, e.Path
	}
	if e.Type == "SRV" || e.Type == "TXT" {
		record = e.Type
	}
	buf := gs.buf[:0]
	for _, part := range [...]string{e.Host, string(e.Decision), string(e.Reason), e.Rule, e.Source, e.Credential, e.Widens, e.Client, method, path, record} {
		buf = append(append(buf, clip(part, maxText)...), 0)
	}
	// A rule with no port covers these two, and the look-up.
	if e.Port != 0 && e.Port != 80 && e.Port != 443 {
		buf = append(buf, byte(e.Port>>8), byte(e.Port))
	}
	if method != "" && e.WebSocket {
		buf = append(buf, 1)
	}
	buf = append(buf, explain.ActionKey(e)...)
	gs.buf = buf
	return maphash.Bytes(gs.seed, buf)
}

func (gs *groups) add(e *audit.Event) {
	if gs.events++; gs.byKey == nil {
		gs.byKey, gs.seed = map[uint64]*group{}, maphash.MakeSeed()
	}
	key, request := gs.key(e), maphash.Comparable(gs.seed, [...]string{e.Method, e.Path})
	if e.Kind == audit.Exec {
		request = maphash.String(gs.seed, explain.Subject(e))
	}
	g := gs.byKey[key]
	switch {
	case g == nil:
		g = gs.begin(key)
		g.take(e, request)
	case e.Kind == audit.DNS:
	case g.lookup:
		g.take(e, request)
	default:
		g.otherPort, g.otherRequest = g.otherPort || e.Port != g.port, g.otherRequest || request != g.request
	}
	g.note(e.Times(), e.Time, e.Program)
}

func (gs *groups) begin(key uint64) *group {
	if len(gs.all) == maxGroups {
		gs.dropRarerHalf()
	}
	var g *group
	if n := len(gs.spare); n > 0 {
		g, gs.spare = gs.spare[n-1], gs.spare[:n-1]
	} else {
		g = new(group)
	}
	*g = group{key: key, order: gs.events, programs: g.programs[:0], texts: g.texts}
	gs.all, gs.byKey[key] = append(gs.all, g), g
	return g
}

func (gs *groups) dropRarerHalf() {
	gs.sort()
	gs.all, gs.spare = gs.all[:maxGroups/2], append(gs.spare, gs.all[maxGroups/2:]...)
	for _, g := range gs.spare {
		gs.dropped += g.count
	}
	clear(gs.byKey)
	for _, g := range gs.all {
		gs.byKey[g.key] = g
	}
}

// sort puts the most frequent first.
func (gs *groups) sort() {
	slices.SortFunc(gs.all, func(a, b *group) int { return cmp.Or(b.count-a.count, a.order-b.order) })
}

// finish returns the groups, the most frequent first. A rule for any port or
// request lets the name be looked up too, so look-ups join such a group.
func (gs *groups) finish() []*group {
	gs.sort()
	for _, g := range gs.all {
		e := g.sample()
		if g.lookup || explain.IsAction(&e) {
			continue
		}
		e.Port, e.Method, e.Path, e.Widens = 0, "", "", ""
		if names := gs.byKey[gs.key(&e)]; names != nil && names.lookup {
			g.note(names.count, names.last, names.programs...)
			names.count = 0
			delete(gs.byKey, names.key)
		}
	}
	gs.all = slices.DeleteFunc(gs.all, func(g *group) bool { return g.count == 0 })
	gs.sort()
	return gs.all
}
