// Package payload parses what a request asks of a git, GraphQL, MCP, GitLab or Kubernetes server, so that a
// policy can decide on it.
//
// The request goes upstream unchanged, so the parse is only useful if the server can't understand the request
// differently. Anything that servers may disagree about is therefore an error.
package payload

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/syntax"
)

// A Protocol is one of the protocols that this package parses. Several can be combined with |.
type Protocol uint8

// These are the protocols.
const (
	Git Protocol = 1 << iota
	GraphQL
	MCP
	GitLab
	Kubernetes
	// Owners is not parsed. It stands for the answer that Content.WithOwners gets from the server.
	Owners
)

const (
	// maxOperations bounds a batch, and the different operations in a request.
	maxOperations = 100
	// maxName bounds the name of a tool, method, field or push option.
	maxName = 200
	// maxLoggedRefs is how many refs an event lists, before moreRefs.
	maxLoggedRefs = 100
	moreRefs      = "..."
)

// An Operation is one thing that a request asks for. It holds no argument.
type Operation struct {
	Kind string // Kind is one of this package's constants, or an MCP method.
	Name string // Name names a tool, a mutation's field, a push option, a repository or a quick action.
}

// String spells the operation as the log does.
func (o Operation) String() string { return strings.TrimSpace(o.Kind + " " + o.Name) }

// A Ref is a git ref that a push would change.
type Ref struct {
	Name   string
	Delete bool
}

// String spells a deletion as git push does, with a colon in front.
func (r Ref) String() string {
	if r.Delete {
		return ":" + r.Name
	}
	return r.Name
}

// A Reading is the result of parsing a request as one protocol.
type Reading struct {
	Protocol Protocol
	// Fault says why the request can't be checked. It quotes no argument.
	Fault      error
	Operations []Operation
	Refs       []Ref
	// Args is what else a person must see to approve the request, such as the command of an exec. It may hold a
	// secret, so it is not logged.
	Args []string
	// Unlocated says why it is unknown which repositories the mutations change.
	Unlocated error

	targets []target // targets has the IDs of each mutation, until they are looked up.
	refuser refuser  // refuser is nil if the protocol has no error format for this request.
}

func (r *Reading) add(kind, name string) error {
	o := Operation{kind, name}
	switch {
	case slices.Contains(r.Operations, o):
	case len(kind) > maxName || len(name) > maxName:
		return fmt.Errorf("a name in it is longer than %d bytes", maxName)
	case len(r.Operations) == maxOperations:
		return fmt.Errorf("it has more than %d different operations", maxOperations)
	default:
		// Clone the strings, because a substring would keep the whole body in memory.
		r.Operations = append(r.Operations, Operation{strings.Clone(kind), strings.Clone(name)})
	}
	return nil
}

// A Content holds the readings of one request. It is immutable, and a nil Content has none.
type Content struct{ readings []*Reading }

// In returns the reading in one protocol, or nil if none was made.
func (c *Content) In(p Protocol) *Reading {
	for _, r := range c.all() {
		if r.Protocol == p {
			return r
		}
	}
	return nil
}

func (c *Content) all() []*Reading {
	if c == nil {
		return nil
	}
	return c.readings
}

func (c *Content) with(r *Reading) *Content {
	return &Content{append(slices.Clip(c.all()), r)}
}

// OverBudget reports whether a reading failed only because the Budget was used up.
func (c *Content) OverBudget() bool {
	return slices.ContainsFunc(c.all(), func(r *Reading) bool { return errors.Is(r.Fault, errOverBudget) })
}

// Abridged reports whether Logged leaves refs out.
func (c *Content) Abridged() bool {
	return slices.ContainsFunc(c.all(), func(r *Reading) bool { return r.Fault == nil && len(r.Refs) > maxLoggedRefs })
}

// Logged returns the refs and operations as a log event lists them.
func (c *Content) Logged() (refs, operations []string) {
	for _, r := range c.all() {
		if r.Fault != nil {
			continue
		}
		for _, ref := range r.Refs[:min(len(r.Refs), maxLoggedRefs)] {
			refs = append(refs, ref.String())
		}
		if len(r.Refs) > maxLoggedRefs {
			refs = append(refs, moreRefs)
		}
		for _, o := range r.Operations {
			operations = append(operations, o.String())
		}
	}
	return refs, operations
}

// Described builds a Content from refs and operations as Logged returns them, or as a user types them. It
// returns nil if both are empty.
func Described(refs, operations []string) (*Content, error) {
	if len(refs)+len(operations) == 0 {
		return nil, nil //nolint:nilnil // nil is the Content that has no reading
	}
	r := new(Reading)
	if len(refs) > 0 {
		r.Protocol, r.Operations = Git, []Operation{{Kind: Push}}
	}
	for _, text := range refs {
		name, deletes := strings.CutPrefix(text, ":")
		if !IsRef(name) {
			return nil, fmt.Errorf(`%.100q is not a ref; write it in full, as in "refs/heads/main", with a colon in front to delete it`, text)
		}
		r.Refs = append(r.Refs, Ref{name, deletes})
	}
	for _, text := range operations {
		p, o := describedOperation(text)
		if p == 0 {
			return nil, fmt.Errorf(`%.100q is not an operation; write it as the log does: "query", "mutation", "tools/call NAME", "list pods in NAMESPACE" or "lfs upload"`, text)
		} else if r.Protocol != 0 && r.Protocol != p {
			return nil, errors.New("one request is git, GraphQL, MCP, GitLab's API or Kubernetes, and these are a mixture")
		}
		r.Protocol = p
		if err := r.add(o.Kind, o.Name); err != nil {
			return nil, err
		}
	}
	return &Content{[]*Reading{r}}, nil
}

func describedOperation(text string) (Protocol, Operation) {
	for kind, p := range map[string]Protocol{PushOption: Git, InRepository: GraphQL, QuickAction: GitLab, TargetProject: GitLab} {
		if name, ok := strings.CutPrefix(text, kind+" "); ok {
			return p, Operation{kind, name}
		}
	}
	switch text {
	case MergeRequest, Comment:
		return GitLab, Operation{Kind: text}
	case Fetch, Push, Download, Upload, Lock, BreakLock:
		return Git, Operation{Kind: text}
	case stream, closing, response, "initialize", "ping":
		return MCP, Operation{Kind: text}
	}
	switch kind, name, _ := strings.Cut(text, " "); {
	case kind == Query, kind == Mutation, kind == Subscription:
		return GraphQL, Operation{kind, name}
	case describedKubernetes(kind, name):
		return Kubernetes, Operation{kind, name}
	case isMethod(kind) && strings.Contains(kind, "/") && (kind == Call) == (name != ""):
		return MCP, Operation{kind, name}
	}
	return 0, Operation{}
}

// isWord reports whether s is not empty, and has only ASCII letters, digits and the characters in extra.
func isWord(s, extra string) bool { return s != "" && syntax.Alphanumeric(s, extra) }
