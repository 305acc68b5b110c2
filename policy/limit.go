package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/internal/format/origin"
)

// A ceiling is the admin's limit blocks. The zero ceiling caps nothing.
//
// Hosts and addresses are capped in each decision, so that it holds for rules
// however they were added. Settings and secrets are capped once, by applyLimit.
type ceiling struct {
	blocks []*Limit // all of them must agree
	// admin is what the admin's layer had set before any other was read.
	admin *settings
	// sealed says that another layer has been read, so admin is final.
	sealed bool
	// credentials are all that were read, a gateway's clients' too.
	credentials []*Rule
	// addresses are upstream's as the files have them now. A run keeps its first
	// upstream, but not an address that has since lapsed or been taken away.
	addresses []netip.Prefix
	// origins say where the entries of read, write and pass are written.
	origins map[grant]Position
	// vaultAddress is the server that vault() would ask.
	vaultAddress string
	// dropped are the settings and credentials that applyLimit took away.
	dropped []Cap
}

// A Limit is a limit block.
type Limit struct {
	at      Position
	help    string
	summary []string

	// scope has the hosts and addresses, and matches as a grant does.
	scope                   *Rule
	capsHosts, capsAddress  bool
	noRules                 bool
	modes, postures, stores []string // nil caps nothing
	sockets                 []string
	read, write, logs       []string // real paths
	exposeTo                []string
	pass, expose            []string
	kinds, vault            []string
	record                  []string
	unprotect, reveal       []string
}

// Limits returns the admin's limit blocks.
func (p *Policy) Limits() []*Limit { return slices.Clone(p.limits.blocks) }

// Position returns where the block begins.
func (b *Limit) Position() Position { return b.at }

// String says, for people, what the block caps.
func (b *Limit) String() string { return strings.Join(b.summary, "; ") }

// ForbidsUserRules reports whether the block has user_rules = false.
func (b *Limit) ForbidsUserRules() bool { return b.noRules }

// say adds a key to the summary.
func (b *Limit) say(key string, texts []string) {
	b.summary = append(b.summary, key+" "+cmp.Or(strings.Join(texts, ", "), "none"))
}

// says returns a sentence about the block, with the admin's help.
func (b *Limit) says(what string) string {
	text := fmt.Sprintf("the admin's limit (%s) %s", b.at, what)
	if b.help != "" {
		text += ": " + b.help
	}
	return text
}

const (
	leavesItOut = "leaves it out"
	takesNoRule = "lets nobody else add rules"
)

// CheckPosture says why the limit forbids a posture, if it does. A proxy with
// no sandbox around its clients has the posture "serve".
func (p *Policy) CheckPosture(name string) error {
	b := p.limits.without(func(b *Limit) []string { return b.postures }, func(listed []string) bool { return slices.Contains(listed, name) })
	if b != nil && b.postures == nil && name == "full" {
		return nil // it is the one default under user_rules = false
	}
	return b.forbids(fmt.Sprintf("the posture %q", name))
}

// without returns the first block whose list does not admit something. If no
// block has the list, user_rules = false stands for an empty one.
func (c *ceiling) without(list func(*Limit) []string, admits func(listed []string) bool) *Limit {
	if c.first(func(b *Limit) bool { return list(b) != nil }) == nil {
		return c.withoutRules()
	}
	return c.first(func(b *Limit) bool { return list(b) != nil && !admits(list(b)) })
}

func leavesOut(list []string, name string) bool { return list != nil && !slices.Contains(list, name) }

func (c *ceiling) first(test func(*Limit) bool) *Limit {
	if i := slices.IndexFunc(c.blocks, test); i >= 0 {
		return c.blocks[i]
	}
	return nil
}

func (c *ceiling) withoutRules() *Limit { return c.first((*Limit).ForbidsUserRules) }

func (c *ceiling) withoutTarget(t Target) *Limit {
	return c.first(func(b *Limit) bool { return b.capsHosts && !b.scope.names(t) })
}

func (c *ceiling) withoutName(h Host) *Limit {
	return c.first(func(b *Limit) bool { return b.capsHosts && !b.scope.namesSomePort(h) })
}

func (c *ceiling) withoutMode(m Mode) *Limit {
	return c.first(func(b *Limit) bool { return m != EnforceMode && leavesOut(b.modes, string(m)) })
}

// withoutAddress returns the block that keeps others' rules from admitting a special address.
func (c *ceiling) withoutAddress(t Target, addr netip.Addr, class addrclass.Class) *Limit {
	return c.first(func(b *Limit) bool { return b.capsAddress && !b.scope.admits(t, addr, class) })
}

// byAdmin reports whether an admin wrote what stands here. A preset does not
// count, whoever uses it: some are made from the user's own settings.
func (p Position) byAdmin() bool { return p.Layer == Admin && !origin.Preset.Is(p.File) }

// counts reports whether a grant has a say about something. outside is the block that leaves that out, if any.
func (c *ceiling) counts(r *Rule, outside *Limit) bool {
	return c.blocks == nil || r.position.byAdmin() || outside == nil && (r.position.Layer == Admin || c.withoutRules() == nil)
}

// capped returns what decide makes of the policy under the limit. outside is
// the block that leaves the subject out, if any, and names tells the rules
// that are about the subject.
func (p *Policy) capped(outside *Limit, names func(*Rule) bool, decide func(*Policy) Decision) Decision {
	by, why := outside, leavesItOut
	stays := func(r *Rule) bool { return p.limits.counts(r, outside) }
	if by == nil {
		by, why = p.limits.withoutRules(), takesNoRule
	}
	if by == nil {
		d := decide(p)
		if dropped := p.limits.droppedFor(names); dropped.Rule != nil && d.Verdict == Deny && d.Reason == NoRule {
			d.Capped, d.Rule, d.Message = true, dropped.Rule, dropped.Message
		}
		return d
	}
	view := *p
	view.grants = nil
	var inactive *Rule
	for _, r := range p.grants {
		switch {
		case stays(r):
			view.grants = append(view.grants, r)
		case !names(r):
		case r.credential != nil:
			// The host may have had the secret before the limit came, and send it back.
			view.grants = append(view.grants, r.credential.retired())
			fallthrough
		default:
			if inactive == nil && !r.retired {
				inactive = r
			}
		}
	}
	// An ask rule or a mode lets out what is approved, so they must not be what opens the way.
	narrow := view
	if narrow.asks = nil; outside != nil {
		narrow.mode = EnforceMode
	} else {
		narrow.asks = slices.DeleteFunc(slices.Clone(p.asks), func(r *Rule) bool { return !stays(r) })
	}
	d := decide(&narrow)
	switch {
	case d.Verdict != Deny:
		return decide(&view)
	case d.Reason != NoRule:
		return d
	case outside != nil:
		d.Reason = OverLimit
	}
	d.Capped, d.Rule = true, cmp.Or(inactive, p.limits.droppedFor(names).Rule)
	if d.Rule != nil {
		d.Message = fmt.Sprintf("%s at %s is inactive here, as %s", d.Rule.id, d.Rule.position, by.says(why))
	} else {
		d.Message += ", and " + by.says(why)
	}
	return d
}

// droppedFor returns the credential that would have allowed something, or the zero Cap.
func (c *ceiling) droppedFor(names func(*Rule) bool) Cap {
	for _, dropped := range c.dropped {
		if r := dropped.Rule; r != nil && r.allows() && names(r) {
			return dropped
		}
	}
	return Cap{}
}
