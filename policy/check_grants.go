package policy

import (
	_ "embed"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/publicsuffix"

	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/format/sharedstorage"
	"github.com/postern/postern/internal/util/glob"
)

// nestedSuffixes are the public suffixes that lie below a domain with one owner, as s3.amazonaws.com
// does. Package publicsuffix can look a name up, but it can't list the suffixes below one.
//
//go:generate sh nested_suffixes.sh
//go:embed nested_suffixes.txt
var nestedSuffixes string

// tenantDomains give anyone a subdomain, but are not on the Public Suffix List.
var tenantDomains = []string{
	"aliyuncs.com", "backblazeb2.com", "r2.cloudflarestorage.com", "wasabisys.com", "openai.azure.com",
	"nip.io", "sslip.io", "loca.lt", "serveo.net", "lhr.life", "pinggy.link", "modal.run", "m.pipedream.net", "requestcatcher.com",
}

// sharedBelow maps a domain to the domains at or below it under which anyone can get a name.
var sharedBelow = sync.OnceValue(func() map[string][]string {
	below := map[string][]string{}
	for _, shared := range slices.Concat(tenantDomains, strings.Fields(nestedSuffixes)) {
		for parent := range suffixes(shared) {
			below[parent] = append(below[parent], shared)
		}
	}
	return below
})

// sharedDomain returns the first of domains under which r's entry e matches a name that anyone can get, or
// "".
func (r *Rule) sharedDomain(e entry, domains []string) string {
	if domains == nil || e.form == formExact && !strings.Contains(e.name, "*") {
		return ""
	}
	// The star serves as a label that no literal entry can have.
	label := "*"
	if first, _, _ := strings.Cut(e.name, "."); e.form == formExact && strings.Contains(first, "*") {
		label = first
	}
	var alone hostSet
	alone.add(e)
	port := uint16(443)
	if e.ports > 0 {
		port = uint16(e.ports)
	}
	for _, domain := range domains {
		if h := (Host{name: label + "." + domain}); alone.hasHost(h) && r.names(Target{h, port}) {
			return domain
		}
	}
	return ""
}

// spansPublicAddresses reports whether a range is wider than one party's network is likely to be.
func spansPublicAddresses(p netip.Prefix) bool {
	if !p.IsValid() || p.Bits() >= 29 || p.Addr().Is4() && p.Bits() >= 16 {
		return false
	}
	// A range may begin with reserved addresses, so look a quarter of the way in.
	inner, bit := p.Addr().AsSlice(), p.Bits()+1
	inner[bit/8] |= 0x80 >> (bit % 8)
	addr, _ := netip.AddrFromSlice(inner)
	return addrclass.Of(addr) == addrclass.Public
}

func (t Target) isSharedStorage() bool { return webPorts.has(t.Port) && sharedstorage.Is(t.Host.name) }

// sharedHosts warns of entries that match hosts which anyone can own, in the cases that spansOwners misses.
func (p *Policy) sharedHosts() (warnings []Problem) {
	for _, r := range p.grants {
		if r.kind != kindAllow {
			continue
		}
		for _, e := range r.hosts.entries {
			covered := ""
			switch {
			case len(r.paths) == 0 && e.form != formBelow && sharedstorage.Is(e.name):
				warnings = append(warnings, problemAt(r.position, `%s allows everybody's buckets at %s, so data can be sent to anyone; name one, as in paths = ["/BUCKET/**"]`, r.id, e.name))
			case e.spansOwners(), e.form == formExact && !strings.Contains(e.name, "*"):
			case spansPublicAddresses(e.prefix()):
				covered = "in " + e.prefix().String()
			case e.form != formAddress:
				if domain := r.sharedDomain(e, sharedBelow()[literalTail(e.name)]); domain != "" {
					covered = "below " + domain
				}
			}
			if covered != "" {
				warnings = append(warnings, problemAt(r.position, "%s matches hosts that anyone can own, such as those %s, so data can be sent to anyone", r.id, covered))
			}
		}
	}
	return warnings
}

// gitBypasses warns of rules that let a git block's token reach the host's other APIs, where a branch can be
// moved without a push.
func (p *Policy) gitBypasses() (warnings []Problem) {
	writers := sync.OnceValue(p.indexWriters)
	for _, r := range p.grants {
		if r.retired || r.scope == nil || r.scope.protocol != payload.Git {
			continue
		}
		nearby := writers().near(r)
		writesNearby := func(other *Rule) bool { return other.sharesSite(r) }
		for _, other := range nearby {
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
			case !other.allows() && first(nearby, func(g *Rule) bool { return g.allows() && writesNearby(g) }) == nil:
				continue
			}
			warnings = append(warnings, problemAt(r.position,
				`%s narrows pushes, but %s at %s lets %s reach the host's API, which could move a branch anyway; keep that rule to methods = ["GET", "HEAD"], or protect the branches at the host`,
				r.id, other.id, other.position, token))
			break
		}
	}
	return warnings
}

// writers are the grants that may write, indexed by where.
type writers struct {
	hosts *ruleIndex
	sites map[string][]*Rule
}

func (p *Policy) indexWriters() writers {
	rules := slices.DeleteFunc(slices.Clone(p.grants), func(r *Rule) bool { return r.retired || !r.mayWrite() })
	w := writers{indexRules(rules), map[string][]*Rule{}}
	for _, r := range rules {
		for _, e := range r.hosts.entries {
			if site := e.site(); site != "" {
				w.sites[site] = append(w.sites[site], r)
			}
		}
	}
	return w
}

// near returns the writers that may have one of r's hosts or sites.
func (w writers) near(r *Rule) (found []*Rule) {
	for _, e := range r.hosts.entries {
		found = append(append(found, w.sites[e.site()]...), w.hosts.near(e.samples()[0])...)
	}
	return found
}

// site returns the registrable domain of e's hosts, or "" if they have none or several.
func (e entry) site() string {
	name, _ := publicsuffix.EffectiveTLDPlusOne(literalTail(e.name))
	return name
}

// reflessMutations are those of GitHub's mutations that are known to move no ref.
var reflessMutations = strings.Fields(`createPullRequest updatePullRequest closePullRequest reopenPullRequest
	markPullRequestReadyForReview convertPullRequestToDraft requestReviews requestReviewsByLogin replaceActorsForAssignable
	addComment updateIssueComment addPullRequestReviewThreadReply resolveReviewThread addLabelsToLabelable
	removeLabelsFromLabelable createIssue updateIssue closeIssue reopenIssue`)

// refQuickActions are those of GitLab's quick actions that move or create a ref.
var refQuickActions = []string{"merge", "rebase", "ship", "create_merge_request"}

// mayWrite reports whether a grant lets more through than reading, discussion and checked pushes.
func (r *Rule) mayWrite() bool {
	switch {
	case r.scope != nil && r.scope.protocol == payload.Git:
		return false
	case r.scope != nil && r.scope.protocol == payload.GraphQL:
		return slices.ContainsFunc(r.scope.names, func(g glob.Glob) bool { return len(g) > 1 || !slices.Contains(reflessMutations, g[0]) })
	case r.scope != nil && r.scope.protocol == payload.GitLab:
		return slices.ContainsFunc(refQuickActions, func(name string) bool { return fitsAny(r.scope.names, name) })
	}
	return len(r.methods) == 0 || !r.noWebSocket || !containsAll([]string{"GET", "HEAD", "OPTIONS"}, r.methods)
}

// sharesSite reports whether r has one of other's hosts, or one of the same owner, as api.github.com is to github.com.
func (r *Rule) sharesSite(other *Rule) bool {
	return slices.ContainsFunc(other.hosts.entries, func(theirs entry) bool {
		want := theirs.site()
		return overlap(&r.hosts, theirs) || want != "" && slices.ContainsFunc(r.hosts.entries, func(mine entry) bool { return mine.site() == want })
	})
}

func (c *Credential) sharesSecret(other *Credential) bool {
	return slices.ContainsFunc(c.Sources, func(mine SecretSource) bool {
		return slices.ContainsFunc(other.Sources, func(theirs SecretSource) bool { return mine.String() == theirs.String() })
	})
}
