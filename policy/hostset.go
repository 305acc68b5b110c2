package policy

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/glob"
)

// A hostSet is a list of entries, indexed so that a look-up costs the same
// among a hundred thousand names as among ten.
type hostSet struct {
	// broad is set for restrictions. A lone star then matches addresses too, and localhost matches the
	// loopback addresses.
	broad bool

	entries []entry
	plain   nameIndex // plain indexes the names that have no inner star.
	starred []starredEntry
	others  []int32 // others indexes lone stars and addresses.
}

type starredEntry struct {
	index  int32
	labels []glob.Glob
}

func (s *hostSet) add(e entry) {
	index := int32(len(s.entries))
	s.entries = append(s.entries, e)
	switch {
	case e.name == "":
		s.others = append(s.others, index)
	case strings.Contains(e.name, "*"):
		starred := starredEntry{index: index}
		for label := range strings.SplitSeq(e.name, ".") {
			starred.labels = append(starred.labels, glob.New(label))
		}
		s.starred = append(s.starred, starred)
	default:
		s.plain.add(index, s.entries)
	}
}

// reserve makes room for n more entries.
func (s *hostSet) reserve(n int) {
	s.entries = slices.Grow(s.entries, n)
	s.plain.reserve(n, s.entries)
}

// any reports whether some entry that matches h satisfies test.
func (s *hostSet) any(h Host, test func(*entry) bool) bool {
	for _, i := range s.others {
		e := &s.entries[i]
		if (e.form == formAll && (h.name != "" || s.broad) || e.prefix().Contains(h.addr)) && test(e) {
			return true
		}
	}
	name := h.name
	if s.broad && h.addr.IsLoopback() {
		name = localhost
	}
	for suffix, below := range suffixes(name) {
		for e := range s.plain.find(suffix, s.entries) {
			if e.reaches(below) && test(e) {
				return true
			}
		}
		for _, starred := range s.starred {
			if e := &s.entries[starred.index]; e.reaches(below) && starred.match(suffix) && test(e) {
				return true
			}
		}
	}
	return false
}

// hasHost reports whether some entry matches h, on whichever port.
func (s *hostSet) hasHost(h Host) bool { return s.any(h, func(*entry) bool { return true }) }

func (s *hostSet) has(t Target) bool {
	return s.any(t.Host, func(e *entry) bool { return e.ports.has(t.Port) })
}

// suffixes yields name and then each of its parents, and whether name is below it.
func suffixes(name string) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for below := false; name != "" && yield(name, below); below = true {
			_, name, _ = strings.Cut(name, ".")
		}
	}
}

// reaches reports whether e matches the names below its own if below is true, or its own name if it is false.
func (e *entry) reaches(below bool) bool {
	return e.form == formDomain || (e.form == formBelow) == below
}

func (s starredEntry) match(name string) bool {
	return !slices.ContainsFunc(s.labels, func(g glob.Glob) bool {
		var label string
		label, name, _ = strings.Cut(name, ".")
		return label == "" || !g.Match(label)
	}) && name == ""
}

// A nameIndex is an open-addressing hash table of entries by name. A Go map with 100,000 names takes longer
// to fill than the rest of start-up, and far more memory.
type nameIndex struct {
	seed  maphash.Seed
	slots []int32 // Each slot is an entry's index plus one, or 0 if free. len(slots) is a power of two.
	count int
}

// reserve makes room for n more entries.
func (x *nameIndex) reserve(n int, entries []entry) {
	if 2*(x.count+n) <= len(x.slots) {
		return
	}
	old := x.slots
	*x = nameIndex{seed: maphash.MakeSeed(), slots: make([]int32, 1<<bits.Len(uint(2*(x.count+n))))}
	for _, slot := range old {
		if slot != 0 {
			x.add(slot-1, entries)
		}
	}
}

// add skips an entry that is already there, so that duplicates can't make probe sequences long.
func (x *nameIndex) add(index int32, entries []entry) {
	x.reserve(1, entries)
	for at := x.start(entries[index].name); ; at = (at + 1) & (len(x.slots) - 1) {
		if x.slots[at] == 0 {
			x.slots[at] = index + 1
			x.count++
			return
		} else if entries[x.slots[at]-1] == entries[index] {
			return
		}
	}
}

func (x *nameIndex) start(name string) int {
	return int(maphash.String(x.seed, name) & uint64(len(x.slots)-1))
}

func (x *nameIndex) find(name string, entries []entry) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		if x.count == 0 {
			return
		}
		for at := x.start(name); x.slots[at] != 0; at = (at + 1) & (len(x.slots) - 1) {
			if e := &entries[x.slots[at]-1]; e.name == name && !yield(e) {
				return
			}
		}
	}
}
