package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

const (
	maxClientName  = 63
	maxConnections = 1_000_000
)

// A Client is one identity that a gateway serves. The caller must not change it.
type Client struct {
	Name string
	At   Position // At is the block that says how the client is identified.

	// A caller that matches any one of these is this client.
	Users        []string // Users are the names or uids of Unix socket peers.
	Certificates []ClientCertificate
	Tokens       []ClientToken

	Connections int // Connections is the most that may be open at once, or 0 for no maximum.
	Rate        Rate

	// Policy has the top-level rules plus the client's own.
	Policy *Policy

	own []*Rule
}

// Clients returns the clients that can be identified, sorted by name.
func (p *Policy) Clients() []*Client { return slices.Clone(p.gateway.clients) }

// client returns the client with that name, or nil.
func (p *Policy) client(name string) *Client {
	if i, ok := slices.BinarySearchFunc(p.gateway.clients, name, func(c *Client, name string) int { return strings.Compare(c.Name, name) }); ok {
		return p.gateway.clients[i]
	}
	return nil
}

// Rules returns the rules of the client's own blocks that are in force.
func (c *Client) Rules() []*Rule {
	return slices.DeleteFunc(c.Policy.Rules(), func(r *Rule) bool { return !slices.Contains(c.own, r) })
}

// Credentials returns the credentials of the client's own blocks that are in force.
func (c *Client) Credentials() []*Credential {
	return c.Policy.credentials(func(r *Rule) bool { return slices.Contains(c.own, r) })
}

// String says in words how the client is identified, and its rate and connection limits.
func (c *Client) String() string {
	var methods []string
	if c.Users != nil {
		methods = append(methods, "the local user "+strings.Join(c.Users, ", "))
	}
	for _, certificate := range c.Certificates {
		methods = append(methods, certificate.describe())
	}
	for _, token := range c.Tokens {
		methods = append(methods, token.describe())
	}
	text := strings.Join(methods, "; or ")
	if c.Connections > 0 {
		text += fmt.Sprintf("; at most %d connections", c.Connections)
	}
	if c.Rate.Requests > 0 {
		text += fmt.Sprintf("; at most %d requests in %v", c.Rate.Requests, c.Rate.Per)
	}
	return text
}

// checkClients adds what Check finds in each client's own rules. A top-level rule is not judged by one client's
// policy, because the other clients may need it.
func (p *Policy) checkClients(report *Report) {
	for _, c := range p.gateway.clients {
		isOthers := func(problem Problem) bool {
			return !slices.ContainsFunc(c.own, func(r *Rule) bool { return r.position == problem.Position })
		}
		found := c.Policy.Check()
		report.Faults = append(report.Faults, slices.DeleteFunc(found.Faults, isOthers)...)
		report.Warnings = append(report.Warnings, slices.DeleteFunc(found.Warnings, isOthers)...)
	}
}

// gatewayBlocks holds the client blocks. Their rules stay in the policy's own lists until deriveClients, so
// that the admin's limit applies to them too.
type gatewayBlocks struct {
	clients []*Client
	parts   []clientPart
}

// A clientPart is the rules of one client block.
type clientPart struct {
	name  string
	at    Position
	rules []*Rule
}

func (f *fileLoader) readGateway(top *hclfile.Block) {
	for _, b := range top.Labelled("client") {
		switch {
		case f.preset != "":
			b.Fail("a preset can't have a client block; put it in the policy itself")
		case len(b.Label) > maxClientName || !syntax.Alphanumeric(b.Label, "._-"):
			b.Fail(fmt.Sprintf(`%.100q: a client's name has up to %d letters, digits, ".", "_" and "-"`, b.Label, maxClientName))
		default:
			f.readClient(b)
		}
	}
}

func (f *fileLoader) readClient(b *hclfile.Block) {
	g := &f.policy.gateway
	c := &Client{Name: b.Label, At: f.at(b.Line)}
	identified := f.readIdentity(c, b)
	connections, rate := b.Get("connections"), b.Get("rate")
	if connections.Present() {
		if c.Connections, _ = strconv.Atoi(connections.Number()); c.Connections < 1 || c.Connections > maxConnections {
			connections.Fail("connections is a whole number from 1 to a million, without quotes; leave it out for no limit")
		}
	}
	var metered Rule
	readRate(&metered, rate)
	c.Rate = metered.rate

	part := clientPart{name: c.Name, at: c.At}
	for _, kind := range []ruleKind{kindAllow, kindAsk, kindDeny, kindCredential} {
		for _, inner := range b.Labelled(string(kind)) {
			inner.Label = c.Name + "/" + inner.Label
			f.claimLabel(inner)
			for _, ssh := range inner.Blocks("ssh") {
				ssh.Fail("only postern run has an SSH agent, so a gateway's client can't have an ssh credential")
			}
			r := f.readRule(kind, inner)
			part.rules = append(part.rules, r)
			f.policy.add(r)
		}
	}
	sound := b.Finish()
	earlier := slices.IndexFunc(g.clients, func(other *Client) bool { return other.Name == c.Name })
	admins := slices.IndexFunc(g.parts, func(other clientPart) bool { return other.name == c.Name && other.at.Layer == Admin })
	switch {
	case !identified && sound && (connections.Present() || rate.Present()):
		b.Fail("a client's limits go in the block that has its peer, certificate or oidc")
	case !identified:
	case earlier >= 0:
		b.Fail(fmt.Sprintf("client %q is already identified at %s; another block of that name can only add rules", c.Name, g.clients[earlier].At))
	case admins >= 0 && c.At.Layer != Admin:
		b.Fail(fmt.Sprintf("client %q is the admin's, at %s; another layer can only add rules to it", c.Name, g.parts[admins].at))
	case c.At.Layer == Flags:
		b.Fail("an approval can add rules to a client, and can't say who it is")
	default:
		g.clients = append(g.clients, c)
	}
	if sound {
		g.parts = append(g.parts, part)
	}
}

// assignClientRules gives each client block's rules to its client.
func (l *loader) assignClientRules() {
	p := l.policy
	slices.SortFunc(p.gateway.clients, func(a, b *Client) int { return strings.Compare(a.Name, b.Name) })
	for _, part := range p.gateway.parts {
		message := fmt.Sprintf("nothing says who client %q is; give it a peer, certificate or oidc block", part.name)
		switch c := p.client(part.name); {
		case c != nil:
			c.own = append(c.own, part.rules...)
		case part.at.Layer == User || part.at.Layer == Flags || l.running != nil && l.running.gateway.has(part.name):
			// Leftover rules and approvals must not block the removal of a client.
			l.warn(part.at, message+"; until then its rules are for nobody")
		default:
			l.problems = append(l.problems, Problem{Position: part.at, Message: message})
		}
	}
	for _, c := range p.gateway.clients {
		p.capIssuers(c)
	}
	// Tokens are stored under the credential's name, so names must be unique.
	theirs := p.gateway.rules()
	for _, c := range p.gateway.clients {
		for _, r := range c.own {
			if twin := first(p.grants, func(g *Rule) bool { return r.credential != nil && g.id == r.id && !theirs[g] }); twin != nil {
				l.problems = append(l.problems, problemAt(r.position, "%s is also the name of the credential at %s; give one of them another label", r.id, twin.position))
			}
		}
	}
}

// has reports whether any block is called name.
func (g *gatewayBlocks) has(name string) bool {
	return slices.ContainsFunc(g.parts, func(part clientPart) bool { return part.name == name })
}

// rules returns the set of all rules that are in a client block.
func (g *gatewayBlocks) rules() map[*Rule]bool {
	all := map[*Rule]bool{}
	for _, part := range g.parts {
		for _, r := range part.rules {
			all[r] = true
		}
	}
	return all
}

// addBeside gives added to the client block that has r, if any does.
func (g *gatewayBlocks) addBeside(r, added *Rule) {
	for i, part := range g.parts {
		if slices.Contains(part.rules, r) {
			g.parts[i].rules = append(slices.Clip(part.rules), added)
		}
	}
	for _, c := range g.clients {
		if slices.Contains(c.own, r) {
			c.own = append(c.own, added)
		}
	}
}

// deriveClients takes the clients' rules out of p, and gives each client a policy of its own.
func (p *Policy) deriveClients(config Config) {
	if p.gateway.parts == nil {
		return
	}
	theirs, whole := p.gateway.rules(), *p
	p.keepRules(func(r *Rule) bool { return !theirs[r] })
	for _, c := range p.gateway.clients {
		derived := whole
		derived.gateway, derived.tests, derived.warnings, derived.postponed, derived.withheld = gatewayBlocks{}, nil, nil, nil, nil
		derived.keepRules(func(r *Rule) bool { return !theirs[r] || slices.Contains(c.own, r) })
		derived.dropOptional(config.Environ)
		if config.Running != nil {
			p.reloadClient(c, &derived, config.Running)
		}
		c.Policy = &derived
		for _, token := range c.Tokens {
			p.withholdVariables(present(token.Bearer)...)
		}
	}
	for _, r := range whole.grants {
		if theirs[r] && r.credential != nil {
			p.withholdVariables(r.credential.Sources...)
		}
	}
}

// reloadClient is reload for a client's policy. A new client has no broker yet, so it may have new
// credentials.
func (p *Policy) reloadClient(c *Client, derived, running *Policy) {
	before := running.client(c.Name)
	if before == nil {
		derived.upstream = running.upstream
		return
	}
	derived.reload(before.Policy, nil)
	for _, what := range derived.postponed {
		if strings.HasPrefix(what, string(kindCredential)+"."+c.Name+"/") {
			p.postponed = append(p.postponed, what)
		}
	}
}

func (p *Policy) keepRules(keep func(*Rule) bool) {
	for _, rules := range []*[]*Rule{&p.grants, &p.asks, &p.denies} {
		*rules = slices.DeleteFunc(slices.Clone(*rules), func(r *Rule) bool { return !keep(r) })
	}
}

// withholdVariables keeps the sources' variables out of a sandbox. Hiding their files is up to the code that
// builds the sandbox.
func (p *Policy) withholdVariables(sources ...SecretSource) {
	p.withhold(slices.DeleteFunc(slices.Clone(sources), func(s SecretSource) bool { return s.File != "" }))
}

// isPersonal reports whether layer is the operator's own user layer in a policy that serves a gateway's
// clients.
func (l *loader) isPersonal(layer Layer) bool { return l.policy.withoutPersonal && layer == User }

// dropGrantsSince removes all that a gateway operator's own file has granted since the snapshot before.
// Restrictions and the upstream proxy stay.
func (p *Policy) dropGrantsSince(before *Policy) {
	p.grants, p.ssh, p.commands.allow = before.grants, before.ssh, before.commands.allow
	p.environment.Set, p.dns.Forward, p.upstream.addresses = before.environment.Set, before.dns.Forward, before.upstream.addresses
	if p.mode.looserThan(before.mode) {
		p.mode, p.modeAt = before.mode, before.modeAt
	}
	// With the operator's password, the upstream proxy would treat every client as the operator.
	u, had := &p.upstream, before.upstream
	if u.Proxy != had.Proxy {
		had = Upstream{}
	}
	u.User, u.Password, u.Gateway, u.Certificate, u.Key = had.User, had.Password, had.Gateway, had.Certificate, had.Key
}
