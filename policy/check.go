package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/policy/internal/hclfile"
)

type testCase struct {
	name, text string
	position   Position
	request    Request
	command    bool // command is true if text is a shell command and not a request.
	expect     Verdict
}

func (f *fileLoader) readTest(b *hclfile.Block) {
	request, command, expect := b.Get("request"), b.Get("command"), b.Get("expect")
	t := testCase{name: b.Label, text: request.Text(), position: f.at(b.Line)}
	t.expect = Verdict(expect.Choice(string(Allow), string(Deny), string(Ask), string(Monitor)))
	if t.text != "" {
		var err error
		if t.request, err = ParseRequest(t.text); err != nil {
			request.Fail(err.Error())
		}
	}
	refs, operations := b.Get("refs"), b.Get("operations")
	if content, err := DescribeContent(texts(refs.List()), texts(operations.List())); err != nil {
		b.Fail(err.Error())
	} else if content != nil && t.request.Method == "" {
		b.Fail(`refs and operations say what is in a request's body; add request = "POST https://…"`)
	} else if content != nil {
		t.request.Content = content
	}
	for _, header := range b.Get("headers").Pairs() {
		if t.request.Header == nil {
			b.Fail(`headers belong to a request; add request = "GET https://…"`)
			break
		}
		t.request.Header.Add(header.Key, header.Text)
	}
	if command.Present() {
		t.text, t.command = command.Text(), true
	}
	if request.Present() && command.Present() {
		command.Fail("a test has a request or a command; make two tests of it")
	}
	if b.Finish() && (!request.Present() && !command.Present() || !expect.Present()) {
		b.Fail(`a test needs both request = "GET https://…" (or command = "git status") and expect = "allow"`)
	}
	f.policy.tests = append(f.policy.tests, t)
}

// A Report is the outcome of Check.
type Report struct {
	Tests    int // Tests is the number of test blocks that ran.
	Failures []Problem
	Faults   []Problem // Faults are the grants that can't work as written.
	Warnings []Problem
}

// Check runs the policy's test blocks, and looks for rules that are valid but
// probably not meant.
func (p *Policy) Check() Report {
	at := p.byHost()
	report := Report{Tests: len(p.tests), Faults: p.faultyGrants(), Warnings: slices.Concat(p.warnings, p.commands.warnings(), p.gitBypasses(), p.unusableGrants(at), p.sharedHosts(), p.CredentialWarnings())}
	for _, t := range p.tests {
		verdict, why := at(t.request.Target.Host).runTest(t)
		if verdict == t.expect {
			continue
		}
		report.Failures = append(report.Failures, problemAt(t.position, "test %q: %s gets %s, not %s (%s)", t.name, t.text, verdict, t.expect, why))
	}
	for _, r := range p.grants {
		if t, ok := r.inspectedDespite(at); ok {
			report.Warnings = append(report.Warnings, problemAt(r.position, `%s says protocol = "tcp", but another rule has %s inspected, so it carries only HTTP`, r.id, t))
		}
	}
	report.Warnings = append(report.Warnings, p.pointlessRules()...)
	p.checkClients(&report)
	return report
}

// pointlessRules warns of each rule that another one covers.
func (p *Policy) pointlessRules() (warnings []Problem) {
	rules, passed := p.Rules(), map[*Rule]bool{}
	wide := indexRules(slices.DeleteFunc(slices.Clone(rules), func(r *Rule) bool { return !r.maySupersede() }))
	for _, r := range rules {
		if !r.position.inPreset() && len(r.hosts.entries) > 0 {
			// Of two equal rules, only the second is pointless.
			covers := func(other *Rule) bool {
				return other != r && other.supersedes(r) && (passed[other] || !r.supersedes(other))
			}
			if other := first(wide.near(r.hosts.entries[0].samples()[0]), covers); other != nil {
				warnings = append(warnings, problemAt(r.position, "%s has no effect: %s at %s covers all of it", r.id, other.id, other.position))
			}
		}
		passed[r] = true
	}
	return warnings
}

func (p *Policy) runTest(t testCase) (verdict Verdict, why string) {
	if t.command {
		d := p.DecideCommand(t.text)
		if d.Reason == ByRule {
			return d.Verdict, fmt.Sprintf("by %s at %s", d.Rule, d.Position)
		}
		return d.Verdict, d.Message
	}
	d := p.Explain(t.request)
	if d.Unread != 0 && t.request.bodyUnknown() {
		// Otherwise a test that expects a refusal would pass whatever the block says.
		return "no verdict", `it depends on the body; add refs = ["refs/heads/main"] or operations = ["query"]`
	}
	if d.Reason == ByRule {
		return d.Verdict, fmt.Sprintf("by %s at %s", d.Rule.id, d.Rule.position)
	}
	return d.Verdict, d.Message
}

// inspectedDespite returns a target for which r asks for raw TCP while another rule needs inspection.
func (r *Rule) inspectedDespite(at func(Host) *Policy) (Target, bool) {
	for i := 0; r.rawTCP && i < len(r.hosts.entries); i++ {
		e := r.hosts.entries[i]
		for _, port := range e.ports.list() {
			if t := (Target{e.samples()[0], port}); at(t.Host).DecideConnection(t).Inspect {
				return t, true
			}
		}
	}
	return Target{}, false
}

// mayOverlap is false only if x surely matches nothing that the rule's hosts do.
func (r *Rule) mayOverlap(x entry) bool {
	theirs := hostSet{broad: true}
	theirs.add(x)
	return len(r.hosts.entries) == 0 || strings.Contains(x.name, "*") || slices.ContainsFunc(x.samples(), r.hosts.hasHost) ||
		slices.ContainsFunc(r.hosts.entries, func(e entry) bool {
			// A deny also applies to what names resolve to.
			return slices.ContainsFunc(e.samples(), theirs.hasHost) || r.kind == kindDeny && e.form == formAddress && x.form != formAddress
		})
}

// supersedes reports whether r covers all of other, so that other has no effect. It may miss a case, but is
// never wrongly true.
func (r *Rule) supersedes(other *Rule) bool {
	switch {
	case !r.maySupersede(), len(other.hosts.entries) == 0, other.position.Layer == Admin && r.position.Layer != Admin:
		return false
	case len(r.methods) > 0 && (len(other.methods) == 0 || !containsAll(r.methods, other.methods)):
		return false
	case r.noWebSocket && !other.noWebSocket:
		return false
	case r.kind == kindDeny:
	case r.kind != other.kind:
		return false
	case other.inspect || other.redirects || other.rate.Requests > 0 || other.rawTCP && !r.rawTCP || len(other.addresses) > 0 || other.approves != nil || other.widens != nil:
		return false
	}
	return !slices.ContainsFunc(other.hosts.entries, func(e entry) bool { return !r.covers(e) })
}

// maySupersede reports whether the rule is simple enough to be compared with others.
func (r *Rule) maySupersede() bool {
	return r.kind != kindCredential && !r.monitored && r.expires.IsZero() && len(r.paths) == 0 && r.matchers == nil && r.scope == nil && len(r.except.entries) == 0
}

func containsAll(set, members []string) bool {
	return !slices.ContainsFunc(members, func(m string) bool { return !slices.Contains(set, m) })
}

// samples returns hosts at the extremes of what e matches. They use a star as a label that no literal entry
// can have.
func (e entry) samples() []Host {
	below := []Host{{name: "*." + e.name}, {name: strings.Repeat("*.", 127) + e.name}}
	switch e.form {
	case formDomain:
		return append([]Host{{name: e.name}}, below...)
	case formBelow:
		return below
	case formAll:
		return []Host{{name: "*"}}
	default:
		return []Host{{e.name, e.prefix().Addr()}}
	}
}

// covers reports whether the rule's hosts hold everything that e matches.
func (r *Rule) covers(e entry) bool {
	return !slices.ContainsFunc(e.samples(), func(h Host) bool {
		return !r.hosts.any(h, func(mine *entry) bool {
			// A grant for localhost or a single address allows a private address that a wider grant does not.
			if !r.kind.restricts() && (e.name == localhost && mine.name != localhost || e.prefix().IsSingleIP() && !mine.prefix().IsSingleIP()) {
				return false
			}
			wideEnough := mine.form != formAddress || mine.prefix().Bits() <= e.prefix().Bits()
			return wideEnough && (mine.ports == allPorts || mine.ports == e.ports || e.ports > 0 && mine.ports.has(uint16(e.ports)))
		})
	})
}
