package policy

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/postern/postern/policy/internal/fields"
	"github.com/postern/postern/policy/internal/urlpath"
)

// A Layer is one of the sources that are merged into a policy.
type Layer string

// These are the layers, from the earliest to the latest.
const (
	Admin   Layer = "admin"
	User    Layer = "user"
	Project Layer = "project"
	Flags   Layer = "flags"
)

// A Position is a place in a policy.
type Position struct {
	Layer Layer
	Path  string // Path is absolute, and empty for a flag or a preset.
	File  string // File is the name for messages: relative to the workspace, or starting with ~.
	Line  int    // Line is 0 if the whole file is meant.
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
	kindQuiet      ruleKind = "quiet"
)

func (k ruleKind) restricts() bool { return k == kindDeny || k == kindAsk }

// A Rule is an allow, ask, deny, credential or quiet block.
type Rule struct {
	kind          ruleKind
	id            string
	position      Position
	written       []string // written holds the entries of hosts.
	writtenExcept []string // writtenExcept holds the entries of except.
	lists         []string // lists holds the text of each hosts_file.
	summary       string   // summary describes every key but the hosts.
	reason        string

	hosts, except hostSet
	methods       []string
	noWebSocket   bool // noWebSocket is true for a grant that refuses upgrades.
	paths         []urlpath.Pattern
	matchers      []fields.Matcher
	scope         *scope // scope is nil unless the rule has a git, graphql or mcp block.
	addresses     []netip.Prefix
	inspect       bool
	rawTCP        bool
	redirects     bool
	rate          Rate
	expires       time.Time
	credential    *Credential
	signing       *Signing
	approves      []string // approves holds the ids of ask rules.
	widens        []string // widens names the credentials that the rule adds to the requests it allows.
	bundle        string   // bundle names the bundle that the rule came from, if any.
	monitored     bool     // A monitored rule refuses nothing, and the log shows what it would refuse.
	retired       bool     // A retired rule was removed by a reload or by the limit.
}

// ID returns the block's type and label, as in "allow.docs".
func (r *Rule) ID() string { return r.id }

// Position returns where the block begins.
func (r *Rule) Position() Position { return r.position }

// String says in words what the rule applies to.
func (r *Rule) String() string { return strings.Join(r.writtenHosts(), ", ") + r.summary }

// writtenHosts returns the entries of hosts and then those of each hosts_file, as they are written.
func (r *Rule) writtenHosts() []string {
	hosts := slices.Clone(r.written)
	for _, list := range r.lists {
		for _, entry := range listed(list) {
			hosts = append(hosts, entry)
		}
	}
	return hosts
}

// FollowsRedirects reports whether the client may follow a redirect from a GET that the rule allows, even to
// a URL that no rule allows.
func (r *Rule) FollowsRedirects() bool { return r.redirects }

// HasGitBlock reports whether the rule has a git block. The client may then make the transfers that the LFS
// server of an allowed repository names, even at URLs that no rule allows.
func (r *Rule) HasGitBlock() bool { return r.scope != nil && len(r.scope.git) > 0 }

// conditional reports whether the rule depends on more than the target.
func (r *Rule) conditional() bool {
	return len(r.methods) > 0 || len(r.paths) > 0 || r.matchers != nil || r.scope != nil || r.noWebSocket
}

// allows reports whether the rule is a grant that lets anything out by itself.
func (r *Rule) allows() bool {
	return !r.kind.restricts() && (r.credential == nil || !r.credential.injectOnly)
}

func (r *Rule) matches(t Target) bool { return r.names(t) && r.inForce() }

func (r *Rule) inForce() bool { return !r.monitored && !r.expired() }

// names reports whether the rule's hosts include t, even if the rule has expired or is only monitored.
func (r *Rule) names(t Target) bool {
	return r.hosts.any(t.Host, func(e *entry) bool {
		return e.ports.has(t.Port) && (r.credential == nil || sameOwner(e, t.Host))
	}) && !r.except.has(t)
}

// sameOwner stops a credential's wildcard from matching across a public suffix below it. For example,
// *.amazonaws.com would include everybody's S3 buckets.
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
		!r.except.hasHost(h) && r.inForce()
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
