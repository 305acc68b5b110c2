package policy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/util/glob"
	"github.com/postern/postern/policy/internal/urlpath"
)

// A scope holds a rule's git, graphql, mcp, gitlab or kubernetes blocks, which restrict what a request may ask for.
type scope struct {
	protocol   payload.Protocol
	git        []gitScope
	kubernetes []kubernetesScope
	// kinds matches GraphQL operations or MCP methods, and names matches mutations, tools or quick actions.
	// In a deny or ask rule, both are case-folded.
	kinds, names []glob.Glob
	// repositories matches those that mutations may change, or GitLab's projects. It is case-folded.
	repositories []glob.Glob
}

// A gitScope is one git block.
type gitScope struct {
	repositories []urlpath.Pattern
	push, except []string // These hold doublestar patterns of refs.
	options      []glob.Glob
	delete       bool
}

// gitFor returns the git blocks that name the request's repository.
func (s *scope) gitFor(q *Request) (blocks []gitScope) {
	name := payload.Repository(q.Method, q.Path)
	if name == "" {
		return nil
	}
	path := urlpath.Read(name)
	for _, g := range s.git {
		if slices.ContainsFunc(g.repositories, func(p urlpath.Pattern) bool { return p.Match(path) }) {
			blocks = append(blocks, g)
		}
	}
	return blocks
}

// reaches reports whether the request goes to one of the rule's paths or repositories.
func (r *Rule) reaches(q *Request, path func() urlpath.Path) bool {
	if r.scope != nil && r.scope.protocol == payload.Git {
		return r.scope.gitFor(q) != nil
	} else if r.scope != nil && r.scope.protocol == payload.GitLab {
		project := payload.GitLabProject(q.Method, q.Path)
		return project != "" && r.scope.hasRepository(project)
	} else if r.scope != nil && r.scope.protocol == payload.Kubernetes && !r.kind.restricts() && len(r.scope.kubernetesFor(q)) == 0 {
		return false
	}
	return r.matchesPath(path)
}

// lacksRepository returns a message if q is for a git repository that the rule does not list, and otherwise
// "".
func (r *Rule) lacksRepository(q *Request) string {
	if r.scope != nil && r.scope.protocol == payload.Git && payload.Repository(q.Method, q.Path) != "" {
		return fmt.Sprintf("no rule allows this repository; it is not among those of %s at %s", r.id, r.position)
	}
	return ""
}

// refuseDoomedPush returns d, or refuses the GET with which a push begins if no rule could allow the push
// itself. The server would answer that GET with 401, so git would ask for a password and show no refusal.
func (p *Policy) refuseDoomedPush(q *Request, d Decision) Decision {
	reading := q.Content.in(payload.Git)
	if reading == nil || d.Verdict != Allow || d.Credentials != nil || q.Method != http.MethodGet ||
		!slices.Contains(reading.Operations, payload.Operation{Kind: payload.Push}) {
		return d
	}
	path := strings.TrimSuffix(q.Path, "info/refs") + "git-receive-pack"
	push := p.DecideRequest(Request{Target: q.Target, TLS: q.TLS, Method: http.MethodPost, Path: path})
	if push.Verdict != Deny || push.Reason != NoRule {
		return d
	}
	push.Message = "no rule allows a push to this repository"
	return push
}

// unread returns the protocols in which some rule needs q's content and q does not have it yet.
func (p *Policy) unread(q *Request) (protocols Protocols) {
	for _, rules := range [...][]*Rule{p.denies, p.asks, p.grants} {
		for _, r := range rules {
			if r.scope != nil && r.scope.lacks(q) != 0 && r.names(q.Target) && !r.expired() &&
				(r.matchesMethod(q.Method) || slices.ContainsFunc(q.Overrides, r.matchesMethod)) &&
				r.reaches(q, func() urlpath.Path { return urlpath.Read(q.Path) }) {
				protocols |= Protocols(r.scope.lacks(q))
			}
		}
	}
	return protocols
}

// lacks returns what must still be read of q, or asked about it, before the scope can be applied.
func (s *scope) lacks(q *Request) payload.Protocol {
	switch reading := q.Content.in(s.protocol); {
	case reading == nil:
		return s.protocol
	case s.repositories != nil && reading.NeedsOwners() && s.leftOut(reading) == "":
		return payload.Owners
	}
	return 0
}

// read returns q's content in the protocol of the rule's scope. If that is missing or malformed, it returns
// nil and a refusal.
func (r *Rule) read(q *Request) (*payload.Reading, Decision) {
	reading, why := q.Content.in(r.scope.protocol), ""
	switch {
	case q.overridden():
		why = "an override header names another method"
	case reading == nil:
		why = "its body was not given"
	case reading.Fault != nil:
		why = reading.Fault.Error()
	default:
		return reading, Decision{}
	}
	return nil, Decision{Verdict: Deny, Reason: BadRequest, Message: r.id + " can't check it: " + why, Rule: r}
}

// scopeRefusal returns the refusal of a grant's block, or the zero Decision if the block allows q.
func (r *Rule) scopeRefusal(q *Request) Decision {
	if r.scope == nil {
		return Decision{}
	}
	reading, d := r.read(q)
	if reading == nil {
		return d
	}
	what := ""
	if r.scope.protocol == payload.Git {
		what = leftOutOfGit(r.scope.gitFor(q), reading)
	} else if r.scope.protocol == payload.Kubernetes {
		what = leftOutOfKubernetes(r.scope.kubernetesFor(q), q.Path, reading)
	} else if what = r.scope.leftOut(reading); what == "" && r.scope.repositories != nil {
		what = unlocatedMutation(reading)
	}
	if what == "" {
		return Decision{}
	}
	return Decision{Verdict: Deny, Reason: ByRule, Message: r.id + " does not allow " + what, Rule: r}
}

// scopeMatches reports whether a deny or ask rule applies to q's content. It always applies to content that
// can't be read.
func (r *Rule) scopeMatches(q *Request) bool {
	if r.scope == nil {
		return true
	}
	reading, _ := r.read(q)
	return reading == nil || slices.ContainsFunc(reading.Operations, func(o payload.Operation) bool {
		return r.scope.lists(payload.Operation{Kind: foldName(o.Kind), Name: foldName(o.Name)}) ||
			slices.ContainsFunc(r.scope.kubernetes, func(k kubernetesScope) bool { return k.restricts(o, q.Path) })
	})
}

// restriction returns the decision of a deny or ask rule that matches q. Content that can't be read is
// refused, and never asked about.
func (r *Rule) restriction(q *Request) Decision {
	if r.scope != nil {
		if reading, d := r.read(q); reading == nil {
			return d
		}
	}
	return byRule(r)
}

// foldName folds case by way of upper case, so that ſ and ı match as they do on case-insensitive servers.
func foldName(s string) string { return strings.ToLower(strings.ToUpper(s)) }

func (s *scope) lists(o payload.Operation) bool {
	if o.Kind == payload.Call || o.Kind == payload.Mutation {
		return fitsAny(s.names, o.Name)
	}
	return fitsAny(s.kinds, o.Kind)
}

func (s *scope) hasRepository(name string) bool { return fitsAny(s.repositories, foldName(name)) }

// leftOut names the first operation that a graphql, mcp or gitlab block does not allow, if any.
func (s *scope) leftOut(reading *payload.Reading) string {
	for _, o := range reading.Operations {
		switch o.Kind {
		case payload.MergeRequest, payload.Comment:
		case payload.InRepository, payload.TargetProject:
			if s.repositories != nil && !s.hasRepository(o.Name) {
				return "a change to the repository " + o.Name
			}
		case payload.QuickAction:
			if !fitsAny(s.names, o.Name) {
				return fmt.Sprintf("the quick action /%s; if that line is only text, put it between backticks", o.Name)
			}
		default:
			if !s.lists(o) && (s.protocol != payload.MCP || !o.IsHousekeeping()) {
				return o.String()
			}
		}
	}
	return ""
}

// unlocatedMutation names a mutation if it is not known which repository that changes.
func unlocatedMutation(reading *payload.Reading) string {
	index := func(kind string) int {
		return slices.IndexFunc(reading.Operations, func(o payload.Operation) bool { return o.Kind == kind })
	}
	i := index(payload.Mutation)
	if i < 0 || index(payload.InRepository) >= 0 {
		return ""
	}
	what := reading.Operations[i].String() + " in an unknown repository"
	if reading.Unlocated != nil {
		what += ": " + reading.Unlocated.Error()
	}
	return what
}

func fitsAny(globs []glob.Glob, s string) bool {
	return slices.ContainsFunc(globs, func(g glob.Glob) bool { return g.Match(s) })
}

// leftOutOfGit names the first thing in a request that none of the blocks allows, if any.
func leftOutOfGit(blocks []gitScope, reading *payload.Reading) string {
	none := func(allows func(gitScope) bool) bool { return !slices.ContainsFunc(blocks, allows) }
	for _, o := range reading.Operations {
		switch {
		case o.Kind == payload.Fetch, o.Kind == payload.Download:
		case none(func(g gitScope) bool { return g.push != nil }):
			return o.Kind + ": the repository is read-only"
		case o.Kind == payload.BreakLock && none(func(g gitScope) bool { return g.delete }):
			return "breaking a lock, which needs delete = true"
		case o.Kind == payload.PushOption && none(func(g gitScope) bool { return fitsAny(g.options, o.Name) }):
			return "the push option " + o.Name
		}
	}
	for _, ref := range reading.Refs {
		if none(func(g gitScope) bool { return g.pushes(ref.Name) }) {
			if !none(func(g gitScope) bool { return g.excepts(ref.Name) }) {
				return fmt.Sprintf("a push to %.200s; push another branch", ref.Name)
			}
			return fmt.Sprintf("a push to %.200s, only to %.200s", ref.Name, pushable(blocks))
		} else if ref.Delete && none(func(g gitScope) bool { return g.delete && g.pushes(ref.Name) }) {
			return fmt.Sprintf("deleting %.200s, which needs delete = true", ref.Name)
		}
	}
	return ""
}

func (g gitScope) pushes(ref string) bool {
	return !g.excepts(ref) && slices.ContainsFunc(g.push, func(pattern string) bool { return matchesRef(pattern, ref) })
}

// excepts ignores case, because a server may keep its refs on a file system that does.
func (g gitScope) excepts(ref string) bool {
	return slices.ContainsFunc(g.except, func(pattern string) bool { return matchesRef(foldName(pattern), foldName(ref)) })
}

func matchesRef(pattern, ref string) bool {
	// A final ** must match at least one part: the branch "agent" is not below "agent/".
	if strings.HasSuffix(pattern, "/**") {
		pattern += "/*"
	}
	return doublestar.MatchUnvalidated(pattern, ref)
}

func pushable(blocks []gitScope) string {
	var patterns []string
	for _, g := range blocks {
		patterns = append(patterns, g.push...)
	}
	return strings.Join(patterns, ", ")
}
