package policy

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/postern/postern/policy/internal/urlpath"
)

// A Layer is where a rule came from.
type Layer string

// The layers, from the earliest to the latest.
const (
	Admin   Layer = "admin"
	User    Layer = "user"
	Project Layer = "project"
	Flags   Layer = "flags"
)

// A Position is a place in a policy.
type Position struct {
	Layer Layer
	Path  string // absolute; empty for a flag or a preset
	File  string // as shown to people: relative to the workspace, or from ~
	Line  int    // 0 if the whole file is meant
}

// String returns FILE:LINE.
func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

type ruleKind string

const (
	kindAllow      ruleKind = "allow"
	kindAsk        ruleKind = "ask"
	kindDeny       ruleKind = "deny"
	kindCredential ruleKind = "credential"
)

func (k ruleKind) restricts() bool { return k == kindDeny || k == kindAsk }

func cutKind(id string, k ruleKind) (label string, ok bool) {
	return strings.CutPrefix(id, string(k)+".")
}

// A Rule is an allow, ask, deny or credential block.
type Rule struct {
	kind     ruleKind
	id       string
	position Position
	written  []string // the entries of hosts
	lists    []string // the texts of hosts_file
	summary  string   // of all else
	reason   string

	hosts, except hostSet
	methods       []string
	noWebSocket   bool // a grant that does not carry an upgrade
	paths         []urlpath.Pattern
	scope         *scope // nil if it does not look at what a request says
	addresses     []netip.Prefix
	inspect       bool
	rawTCP        bool
	redirects     bool
	rate          Rate
	expires       time.Time
	credential    *Credential
	approves      []string // the ids of ask rules
	widens        []string // the names of credentials
	bundle        string   // the name of the bundle that brought it, if any
	monitored     bool     // it refuses nothing, and the log shows what it would
	retired       bool     // a reload has taken it away
}

// ID returns the block's type and label, as in "allow.docs".
func (r *Rule) ID() string { return r.id }

// Position returns where the block begins.
func (r *Rule) Position() Position { return r.position }

// String says, for people, what the rule applies to.
func (r *Rule) String() string {
	hosts := slices.Clone(r.written)
	for _, list := range r.lists {
		for _, entry := range listed(list) {
			hosts = append(hosts, entry)
		}
	}
	return strings.Join(hosts, ", ") + r.summary
}

// FollowsRedirects reports whether a redirect in answer to a GET that the rule
// allows opens the URL that it leads to.
func (r *Rule) FollowsRedirects() bool { return r.redirects }

// conditional reports whether the rule depends on more than the target.
func (r *Rule) conditional() bool {
	return len(r.methods) > 0 || len(r.paths) > 0 || r.scope != nil || r.noWebSocket
}

// allows reports whether the rule is a grant that lets anything out by itself.
func (r *Rule) allows() bool {
	return !r.kind.restricts() && (r.credential == nil || !r.credential.injectOnly)
}

func (r *Rule) matches(t Target) bool { return r.names(t) && r.inForce() }

func (r *Rule) inForce() bool { return !r.monitored && !r.expired() }

// names is matches, whether or not the rule is in force.
func (r *Rule) names(t Target) bool {
	return r.hosts.any(t.Host, func(e *entry) bool {
		return e.ports.has(t.Port) && (r.credential == nil || sameOwner(e, t.Host))
	}) && !r.except.has(t)
}

// sameOwner keeps a wildcard from carrying a secret across a public suffix
// below it: *.amazonaws.com holds everybody's buckets.
func sameOwner(e *entry, h Host) bool {
	tail := literalTail(e.name)
	if e.form == formAddress || tail == h.name {
		return true
	}
	suffix, _ := publicsuffix.PublicSuffix(h.name)
	return len(suffix) < len(tail)
}

// matchesSomePort reports whether the rule applies to h on any port.
func (r *Rule) matchesSomePort(h Host) bool { return r.namesSomePort(h) && r.inForce() }

func (r *Rule) namesSomePort(h Host) bool {
	return r.hosts.any(h, func(e *entry) bool {
		if len(r.except.entries) == 0 {
			return r.credential == nil || sameOwner(e, h)
		} else if e.ports == allPorts {
			return !r.except.any(h, func(x *entry) bool { return x.ports == allPorts })
		}
		return slices.ContainsFunc(e.ports.list(), func(port uint16) bool { return r.names(Target{h, port}) })
	})
}

// matchesEveryPort reports whether the rule applies to h whatever the port.
func (r *Rule) matchesEveryPort(h Host) bool {
	return r.hosts.any(h, func(e *entry) bool { return e.ports == allPorts }) &&
		!r.except.any(h, func(*entry) bool { return true }) && r.inForce()
}

func (r *Rule) matchesMethod(method string) bool {
	if len(r.methods) == 0 {
		return r.credential == nil || !isEcho(method)
	}
	if r.kind.restricts() {
		method = strings.ToUpper(method)
	}
	return slices.Contains(r.methods, method)
}

// restrictsMethod reports whether a restriction names a method that q may act as.
// A WebSocket begins with a GET, but it sends data as a POST does.
func (r *Rule) restrictsMethod(q *Request) bool {
	return r.matchesMethod(q.Method) || slices.ContainsFunc(q.Overrides, r.matchesMethod) || q.WebSocket && r.matchesMethod("POST")
}

func (r *Rule) matchesPath(path func() urlpath.Path) bool {
	return len(r.paths) == 0 || slices.ContainsFunc(r.paths, func(p urlpath.Pattern) bool { return p.Match(path()) })
}
