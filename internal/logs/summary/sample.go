package summary

import (
	"encoding/binary"
	"strings"

	"github.com/postern/postern/audit"
)

const (
	// maxText is the size limit of a string in a sample. It exceeds any host name, and any path that
	// postern would draft a rule for.
	maxText = 256
	// maxLongText is the size limit of a list, and of a message, which may quote a deny rule's reason.
	maxLongText = 1024
)

// A sample holds the fields of an event that explain a refusal. It copies their text, because each string of
// an event keeps its whole log line or request in memory. It packs them into one reusable buffer, because a
// flood of names begins a group with nearly every event.
type sample struct {
	texts                        []byte // each preceded by its length
	lists                        [5][]string
	port                         uint16
	isLookup, inspect, webSocket bool
}

func sampledTexts(e *audit.Event) [19]*string {
	return [...]*string{
		&e.Message, (*string)(&e.Kind), (*string)(&e.Decision), &e.Host, &e.Type, &e.Method, &e.Path, (*string)(&e.Reason),
		&e.Rule, &e.Layer, &e.Source, &e.Credential, &e.Address, &e.Client, (*string)(&e.Change), &e.User, &e.Object, &e.Widens,
		&e.Program,
	}
}

func sampledLists(e *audit.Event) [5]*[]string {
	return [...]*[]string{&e.Args, &e.Refs, &e.Operations, &e.Overrides, &e.Addresses}
}

func (s *sample) set(e *audit.Event) {
	s.port, s.isLookup, s.inspect, s.webSocket = e.Port, e.Kind == audit.DNS, e.Inspect, e.WebSocket
	texts, size := s.texts[:0], maxLongText
	for _, text := range sampledTexts(e) {
		kept := clip(*text, size)
		texts, size = append(binary.LittleEndian.AppendUint16(texts, uint16(len(kept))), kept...), maxText
	}
	s.texts = texts
	for i, list := range sampledLists(e) {
		s.lists[i] = shortList(*list)
	}
}

func (s *sample) event() audit.Event {
	e := audit.Event{Port: s.port, Inspect: s.inspect, WebSocket: s.webSocket}
	rest := s.texts
	for _, text := range sampledTexts(&e) {
		end := 2 + binary.LittleEndian.Uint16(rest)
		*text, rest = string(rest[2:end]), rest[end:]
	}
	for i, list := range sampledLists(&e) {
		*list = s.lists[i]
	}
	return e
}

// shortList copies the start of a list. It ends with "..." if items are missing, as a list in the log does.
func shortList(items []string) (kept []string) {
	room := maxLongText
	for _, item := range items {
		if room <= 0 {
			return append(kept, "...")
		}
		kept, room = append(kept, strings.Clone(clip(item, room))), room-len(item)-len(", ")
	}
	return kept
}

// clip cuts text to size bytes, and adds More if that removed any.
func clip(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + More
}
