// Package origin writes and parses the source of a rule, as policy positions and
// log events give it. A source is a file's path, or a kind and a name such as
// "preset:github", and may end in a line number.
package origin

import "strings"

// A Kind is a source that is not a plain file.
type Kind string

// These are the kinds. Logs store them, so their spelling is fixed.
const (
	Preset    Kind = "preset"    // Preset is a policy that is built into postern.
	Bundle    Kind = "bundle"    // Bundle is a file in a signed bundle, named BUNDLE/PATH.
	Approvals Kind = "approvals" // Approvals are the answers that the user gave during a run.
)

// Named returns the source of this kind that has the given name.
func (k Kind) Named(name string) string { return string(k) + ":" + name }

// Name returns the name in a source of this kind, without any line number.
func (k Kind) Name(source string) (name string, ok bool) {
	kind, rest, ok := strings.Cut(source, ":")
	if !ok || Kind(kind) != k {
		return "", false
	}
	name, _, _ = strings.Cut(rest, ":")
	return name, true
}

// Is reports whether source is of this kind.
func (k Kind) Is(source string) bool {
	_, ok := k.Name(source)
	return ok
}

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
