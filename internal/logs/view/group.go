package view

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

const (
	// maxText is over the length of any host, and of any path that gets a rule.
	maxText = 256
	// maxMessage leaves room for a deny rule's own reason.
	maxMessage  = 1024
	maxPrograms = 3
)

// A group is the refusals that one change would mend. It keeps no string of
// an event, as each holds on to its whole line, and is reused with its buffer.
type group struct {
	key      uint64
	count    int
	order    int // in which the groups began
	last     time.Time
	programs []string

	// These are of one event: a connection or request, if there was any.
	texts                      []byte // each after its length
	command                    string // an exec event's subject
	overrides, addresses       string // each joined by spaces
	port                       uint16
	request                    uint64 // a hash of the method and path
	lookup, inspect, webSocket bool

	// Other events differed from that one.
	otherPort, otherRequest bool
}

func clip(text string, limit int) string { return text[:min(len(text), limit)] }

// sampled lists the texts that a group keeps.
func sampled(e *audit.Event) [17]*string {
	return [...]*string{
		&e.Message, (*string)(&e.Kind), (*string)(&e.Decision), &e.Host, &e.Type, &e.Method, &e.Path, (*string)(&e.Reason),
		&e.Rule, &e.Layer, &e.Source, &e.Credential, &e.Address, &e.Client, (*string)(&e.Change), &e.User, &e.Widens,
	}
}

// take makes e the group's sample.
func (g *group) take(e *audit.Event, request uint64) {
	g.port, g.request, g.lookup, g.inspect, g.webSocket = e.Port, request, e.Kind == audit.DNS, e.Inspect, e.WebSocket
	g.overrides, g.addresses = strings.Clone(strings.Join(e.Overrides, " ")), strings.Clone(strings.Join(e.Addresses, " "))
	texts, limit := g.texts[:0], maxMessage
	for _, text := range sampled(e) {
		kept := clip(*text, limit)
		texts, limit = append(binary.LittleEndian.AppendUint16(texts, uint16(len(kept))), kept...), maxText
	}
	if g.texts = texts; e.Kind == audit.Exec {
		g.command = strings.Clone(explain.Subject(e))
	}
}

func (g *group) sample() audit.Event {
	e := audit.Event{Port: g.port, Inspect: g.inspect, WebSocket: g.webSocket, Overrides: strings.Fields(g.overrides), Addresses: strings.Fields(g.addresses)}
	rest := g.texts
	for _, text := range sampled(&e) {
		end := 2 + binary.LittleEndian.Uint16(rest)
		*text, rest = string(rest[2:end]), rest[end:]
	}
	return e
}

func (g *group) note(count int, last time.Time, programs ...string) {
	if g.count += count; last.After(g.last) {
		g.last = last
	}
	for _, name := range programs {
		// One more than is shown says that there are others.
		if name = clip(name, 32); name != "" && len(g.programs) <= maxPrograms && !slices.Contains(g.programs, name) {
			g.programs = append(g.programs, strings.Clone(name))
		}
	}
}
