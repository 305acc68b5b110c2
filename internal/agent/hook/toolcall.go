package hook

import (
	"slices"

	"github.com/postern/postern/audit"
)

// A Call is what one use of a tool would do.
type Call struct {
	Agent   string   `json:"agent"`
	Command string   `json:"command,omitempty"` // a line of shell
	Read    []Path   `json:"read,omitempty"`
	Write   []Path   `json:"write,omitempty"`
	URLs    []string `json:"urls,omitempty"`
	// CanAsk says that the agent puts a question to its user. Otherwise ask is a refusal.
	CanAsk bool `json:"can_ask,omitempty"`
	// Policy is the file that the hook was given, if any.
	Policy string `json:"policy,omitempty"`
}

// An Answer is what the agent is told. Allow with any reason but audit.ByRule
// is no objection, and leaves the call to the agent's own permissions.
type Answer struct {
	Decision audit.Decision `json:"decision"`
	Reason   audit.Reason   `json:"reason,omitempty"`
	Message  string         `json:"message,omitempty"`
}

// Vouches reports whether a rule allows all that the call does.
func (a Answer) Vouches() bool { return a.Decision == audit.Allow && a.Reason == audit.ByRule }

// Stricter reports whether a lets less through than b.
func Stricter(a, b audit.Decision) bool {
	order := []audit.Decision{audit.Allow, audit.Monitor, audit.Ask, audit.Deny}
	return slices.Index(order, a) > slices.Index(order, b)
}
