package origin

import "strings"

// A Block is the type of the policy block that a rule was written in. A rule's
// ID is that type, a dot and the block's label, as in "allow.docs".
type Block string

// These are the blocks that readers of an ID need to tell apart.
const (
	Ask        Block = "ask"
	Deny       Block = "deny"
	Credential Block = "credential"
)

// Label returns the label in the ID of a rule from this type of block.
func (b Block) Label(id string) (label string, ok bool) {
	return strings.CutPrefix(id, string(b)+".")
}

// Is reports whether id names a rule from this type of block.
func (b Block) Is(id string) bool {
	_, ok := b.Label(id)
	return ok
}
