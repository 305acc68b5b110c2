package policy

import (
	"hash/maphash"
	"iter"
	"math/bits"
)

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
