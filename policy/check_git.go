package policy

import (
	"slices"

	"golang.org/x/net/publicsuffix"

	"github.com/postern/postern/internal/format/payload"
)

// gitBypasses warns of rules that let a git block's token reach the host's other APIs, where a branch can be
// moved without a push.
func (p *Policy) gitBypasses() (warnings []Problem) {
	for _, r := range p.grants {
		if r.retired || r.scope == nil || r.scope.protocol != payload.Git {
			continue
		}
		writesNearby := func(other *Rule) bool { return !other.retired && other.mayWrite() && other.sharesSite(r) }
		for _, other := range p.grants {
			token := "the same token"
			switch {
			case !writesNearby(other):
				continue
			case r.credential == nil:
				// The token is then another rule's, or the client's own.
				if token = "a token"; !other.allows() || other.position.inPreset() && other.conditional() {
					continue
				}
			case other.credential == nil || !other.credential.sharesSecret(r.credential):
				continue
			case !other.allows() && first(p.grants, func(g *Rule) bool { return g.allows() && writesNearby(g) }) == nil:
				continue
			}
			warnings = append(warnings, problemAt(r.position,
				`%s narrows pushes, but %s at %s lets %s reach the host's API, which could move a branch anyway; keep that rule to methods = ["GET", "HEAD"], or protect the branches at the host`,
				r.id, other.id, other.position, token))
		}
	}
	return warnings
}

// mayWrite reports whether a grant lets more through than reading and checked pushes.
func (r *Rule) mayWrite() bool {
	switch {
	case r.scope != nil && r.scope.protocol == payload.Git:
		return false
	case r.scope != nil && r.scope.protocol == payload.GraphQL:
		return fitsAny(r.scope.kinds, payload.Mutation)
	}
	return len(r.methods) == 0 || !r.noWebSocket || !containsAll([]string{"GET", "HEAD", "OPTIONS"}, r.methods)
}

// sharesSite reports whether r has one of other's hosts, or one of the same owner, as api.github.com is to github.com.
func (r *Rule) sharesSite(other *Rule) bool {
	site := func(e entry) string {
		name, _ := publicsuffix.EffectiveTLDPlusOne(literalTail(e.name))
		return name
	}
	return slices.ContainsFunc(other.hosts.entries, func(theirs entry) bool {
		want := site(theirs)
		return overlap(&r.hosts, theirs) || want != "" && slices.ContainsFunc(r.hosts.entries, func(mine entry) bool { return site(mine) == want })
	})
}

func (c *Credential) sharesSecret(other *Credential) bool {
	return slices.ContainsFunc(c.Sources, func(mine SecretSource) bool {
		return slices.ContainsFunc(other.Sources, func(theirs SecretSource) bool { return mine.String() == theirs.String() })
	})
}
