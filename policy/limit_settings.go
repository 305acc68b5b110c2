package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"
)

// settings are the values that a later layer could replace or go round.
type settings struct {
	mode      Mode
	modeAt    Position
	upstream  Upstream
	approver  Approver
	retention Retention
	recording Recording
	forward   []string
	servers   []netip.AddrPort
	sockets   []string
	unprotect [][]string
	reveal    [][]string
	set       map[string]string
	ephemeral bool
}

func (p *Policy) settings() *settings {
	return &settings{
		mode: cmp.Or(p.mode, EnforceMode), modeAt: p.modeAt, upstream: p.upstream, approver: p.approver, retention: p.retention,
		servers: p.dns.Servers, sockets: p.filesystem.Sockets, set: maps.Clone(p.environment.Set), ephemeral: p.filesystem.EphemeralHome,
		unprotect: p.filesystem.Unprotect, reveal: p.filesystem.Reveal, recording: p.recording, forward: p.dns.Forward,
	}
}

// applyLimit takes away the settings and credentials that go over the limit.
// That is no mistake in a file, or a user's file could hold up a tighter limit.
func (l *loader) applyLimit() {
	p := l.policy
	if p.limits.addresses = p.upstream.addresses; p.limits.blocks == nil {
		return
	}
	if p.limits.admin == nil {
		p.limits.admin = new(Policy).settings()
	}
	l.capMode()
	p.capCredentials()
	p.capUpstream()
	p.capApprover()
	p.capExports()
	p.capDatabase()
	p.capSockets()
	l.capGrants()
	p.capCommands()
	p.capRecording()
	c, fs := &p.limits, &p.filesystem
	fs.Unprotect = c.capLifts("unprotect", fs.Unprotect, c.admin.unprotect, func(b *Limit) []string { return b.unprotect })
	fs.Reveal = c.capLifts("reveal", fs.Reveal, c.admin.reveal, func(b *Limit) []string { return b.reveal })
	p.capSingleValues()
}

// ignore notes a setting that has no effect. Without a place of its own it is cited at the block's.
func (c *ceiling) ignore(at Position, what string, b *Limit, why string) {
	c.dropped = append(c.dropped, Cap{Position: cmp.Or(at, b.at), Whole: true, Message: what + " is ignored, as " + b.says(why)})
}

const keepsAdmins = "keeps the admin's"

func (l *loader) capMode() {
	p, c := l.policy, &l.policy.limits
	looser := func(a, b Mode) bool { return slices.Index(modes, string(a)) > slices.Index(modes, string(b)) }
	mode, at := p.Mode()
	b := c.withoutMode(mode)
	if b == nil && looser(mode, c.admin.mode) {
		b = c.withoutRules()
	}
	if b == nil {
		return
	}
	if at.Layer == Flags && at.Line == 0 && l.running == nil {
		l.problems = append(l.problems, Problem{Position: at, Message: b.says(fmt.Sprintf("does not allow the mode %q", mode))})
	}
	c.ignore(at, fmt.Sprintf("the mode %q", mode), b, "does not allow it")
	p.mode, p.modeAt = EnforceMode, b.at
	if looser(mode, c.admin.mode) && c.withoutMode(c.admin.mode) == nil {
		p.mode, p.modeAt = c.admin.mode, c.admin.modeAt
	}
}

// objection returns the block that forbids reading the sources or calling the
// URLs, and why. Empty sources and URLs are passed over.
func (p *Policy) objection(sources []SecretSource, urls ...string) (*Limit, string) {
	for _, s := range sources {
		kind, _, _ := strings.Cut(s.String(), "(")
		if b := p.limits.first(func(b *Limit) bool { return leavesOut(b.stores, kind) }); b != nil && !reflect.ValueOf(s).IsZero() {
			return b, fmt.Sprintf("does not allow secrets from %s()", kind)
		}
		if s.VaultPath != "" {
			if b, server := p.limits.withoutVault(); b != nil {
				return b, "does not allow " + server
			}
		}
	}
	for _, text := range urls {
		u, err := url.Parse(text)
		if text == "" || text == Direct || err != nil {
			continue // a URL that can't be read is a mistake already
		}
		t, _ := ParseTarget(u.Host, cmp.Or(schemePort(u.Scheme), 1080))
		if p.openedByAdmin(t) {
			continue
		}
		if b := cmp.Or(p.limits.withoutTarget(t), p.limits.withoutRules()); b != nil {
			return b, "leaves out " + t.String()
		}
	}
	return nil, ""
}

// openedByAdmin reports whether the admin lets everybody send anything to t.
func (p *Policy) openedByAdmin(t Target) bool {
	restricts := func(r *Rule) bool { return r.position.Layer == Admin && r.matches(t) }
	if first(p.denies, restricts) != nil || first(p.asks, restricts) != nil {
		return false
	}
	clients := p.gateway.rules()
	return slices.ContainsFunc(p.grants, func(r *Rule) bool {
		return r.position.byAdmin() && !clients[r] && r.allows() && !r.conditional() && r.matches(t)
	})
}

// withhold keeps secrets from the sandbox though nothing reads them any more.
func (p *Policy) withhold(sources []SecretSource) {
	for _, s := range sources {
		if p.withheld = append(p.withheld, s.Env); s.VaultPath != "" {
			p.withheld = append(p.withheld, "VAULT_TOKEN")
		} else if s.File != "" {
			p.filesystem.Hide = append(p.filesystem.Hide, []string{s.File})
		}
	}
}

// sideURLs are what postern itself calls to get the credential's tokens.
func (c *Credential) sideURLs() []string {
	switch o := c.OAuth; {
	case o != nil && o.Issuer == "" && o.TokenURL == "":
		return []string{o.Resource, o.DeviceURL, o.RevocationURL}
	case o != nil:
		return []string{o.Issuer, o.TokenURL, o.DeviceURL, o.RevocationURL}
	case c.GitHubApp != nil:
		return []string{c.GitHubApp.APIURL}
	case c.AWS != nil && c.AWS.Role != nil:
		return []string{c.AWS.Role.STSURL}
	case c.Capture != nil:
		return []string{c.Capture.RevokeURL}
	}
	return nil
}

func (p *Policy) capCredentials() {
	c := &p.limits
	for _, r := range c.credentials {
		b, why := c.withoutRules(), takesNoRule
		if r.position.byAdmin() {
			continue
		} else if b == nil || r.position.Layer == Admin {
			b, why = p.objection(r.credential.Sources, r.credential.sideURLs()...)
		}
		if b == nil {
			b, why = c.withoutKind(r.credential.kind)
		}
		if _, set := c.admin.set[r.credential.Env]; set && b == nil && r.position.Layer != Admin {
			b, why = c.blocks[0], keepsAdmins+" value of "+r.credential.Env
		}
		if b == nil {
			continue
		}
		c.dropped = append(c.dropped, inactive(new(*r), b, why))
		p.withhold(r.credential.Sources)
		r.retired, r.hosts = true, hostSet{} // for whoever else holds it
	}
	p.grants = slices.DeleteFunc(p.grants, func(r *Rule) bool { return r.retired })
}

// capUpstream goes by whole blocks, as one layer's password or roots must not serve another's proxy.
func (p *Policy) capUpstream() {
	c, u := &p.limits, p.upstream
	if len(u.Blocks) == len(c.admin.upstream.Blocks) {
		return
	}
	b, why := c.blocks[0], keepsAdmins
	sources := []SecretSource{u.Password, u.Key}
	if c.admin.upstream.Proxy == "" {
		b, why = p.objection(sources, u.Proxy)
	}
	if b != nil {
		c.ignore(u.Blocks[len(u.Blocks)-1], "upstream", b, why)
		p.withhold(sources)
		p.upstream = c.admin.upstream
	} else if b := c.withoutRules(); b != nil && u.Roots != c.admin.upstream.Roots {
		// Whoever has the key of a root can pose as the hosts of the admin's credentials.
		c.ignore(u.Blocks[len(u.Blocks)-1], "ca_files", b, keepsAdmins)
		p.upstream.Roots = c.admin.upstream.Roots
	}
}

func (p *Policy) capApprover() {
	c, a := &p.limits, p.approver
	if a.At == c.admin.approver.At {
		return
	}
	var sources []SecretSource
	if a.Token != nil {
		sources = append(sources, *a.Token)
	}
	b, why := c.blocks[0], keepsAdmins
	if c.admin.approver.At == (Position{}) {
		b, why = p.objection(append(sources, SecretSource{Command: a.Command}), a.URL)
	}
	if b != nil {
		c.ignore(a.At, "the approver", b, why)
		p.withhold(sources)
		p.approver = c.admin.approver
	}
}

// capExports counts the log as data of the sandbox's, which chooses the names and paths in it.
func (p *Policy) capExports() {
	p.exports = slices.DeleteFunc(p.exports, func(e Export) bool {
		var sources []SecretSource
		if e.Token != nil {
			sources = append(sources, *e.Token)
		}
		b, why := p.objection(sources, e.OTLP, e.Syslog)
		if path, local := strings.CutPrefix(e.Syslog, "unix://"); local {
			b, why = p.limits.withoutSocket(path), "leaves out "+path
		}
		if b == nil || e.At.byAdmin() {
			return false
		}
		p.limits.ignore(e.At, fmt.Sprintf("the export %q", e.Name), b, why)
		p.withhold(sources)
		return true
	})
}

// capDatabase can't judge the server, whose address is a secret.
func (p *Policy) capDatabase() {
	d, set := p.Database()
	if !set || d.At.byAdmin() {
		return
	}
	sources := []SecretSource{d.URL, d.Key}
	b, why := p.objection(sources)
	if b == nil {
		b, why = p.limits.first((*Limit).closed), "caps where data goes"
	}
	if b != nil {
		p.limits.ignore(d.At, "the database", b, why)
		p.withhold(sources)
		p.database = nil
	}
}

// closed reports whether the block caps where traffic goes, and so also the ways round that.
func (b *Limit) closed() bool { return b.capsHosts || b.noRules }

func (c *ceiling) withoutSocket(path string) *Limit {
	listed := c.first(func(b *Limit) bool { return b.sockets != nil }) != nil
	return c.first(func(b *Limit) bool { return leavesOut(b.sockets, path) || !listed && b.closed() })
}

func (p *Policy) capSockets() {
	c := &p.limits
	p.filesystem.Sockets = slices.DeleteFunc(slices.Clone(p.filesystem.Sockets), func(path string) bool {
		b := c.withoutSocket(path)
		if b == nil || slices.Contains(c.admin.sockets, path) {
			return false
		}
		c.ignore(Position{}, "the socket "+path, b, leavesItOut)
		return true
	})
}

// capCommands keeps others from adding to the admin's allow list. Where the admin has none, theirs only narrows.
func (p *Policy) capCommands() {
	c := &p.limits
	isAdmins := func(r commandRule) bool { return r.Position.Layer == Admin }
	if !slices.ContainsFunc(p.commands.allow, isAdmins) {
		return
	}
	p.commands.allow = slices.DeleteFunc(p.commands.allow, func(r commandRule) bool {
		if !isAdmins(r) {
			c.ignore(r.Position, fmt.Sprintf("commands.allow %q", r.Pattern), c.blocks[0], keepsAdmins+" list")
		}
		return !isAdmins(r)
	})
}

// capRecording turns on what the limit has recorded, whatever other layers say.
func (p *Policy) capRecording() {
	c, r := &p.limits, &p.recording
	records := func(what string) *Limit {
		return c.first(func(b *Limit) bool { return slices.Contains(b.record, what) })
	}
	r.ExecRequired = c.admin.recording.Exec || records("exec") != nil
	r.Exec, r.File = r.Exec || r.ExecRequired, r.File || records("file") != nil
	b, wanted := records("arguments"), Recording{Arguments: true}
	if b == nil {
		b, wanted = c.withoutRules(), c.admin.recording
	}
	if b == nil {
		return
	}
	differs := func(from Recording) bool { return r.Arguments != from.Arguments || r.NoArguments != from.NoArguments }
	if differs(wanted) && differs(c.admin.recording) {
		c.ignore(Position{}, "another layer's value of arguments", b, keepsAdmins)
	}
	r.Arguments, r.NoArguments = wanted.Arguments, wanted.NoArguments
}

func (p *Policy) capSingleValues() {
	c, admin := &p.limits, p.limits.admin
	keep := func(at Position, what string) { c.ignore(at, "another layer's "+what, c.blocks[0], keepsAdmins) }
	// Whoever answers look-ups learns the names, and decides where they lead.
	if len(p.dns.Servers) > len(admin.servers) && (admin.servers != nil || c.first((*Limit).closed) != nil) {
		keep(Position{}, "choice of dns servers")
		p.dns.Servers = admin.servers
	}
	least := admin.retention
	if c.withoutRules() != nil {
		least.MaxAge, least.MaxSize = cmp.Or(least.MaxAge, defaultMaxAge), cmp.Or(least.MaxSize, defaultMaxSize)
		if len(p.dns.Forward) > len(admin.forward) {
			keep(Position{}, "dns forward")
			p.dns.Forward = admin.forward
		}
	}
	if r := p.Retention(); r.MaxAge < least.MaxAge || r.MaxSize < least.MaxSize {
		keep(r.At, "shorter keeping of logs")
		p.retention.MaxAge, p.retention.MaxSize = max(r.MaxAge, least.MaxAge), max(r.MaxSize, least.MaxSize)
	}
	for _, name := range slices.Sorted(maps.Keys(admin.set)) {
		if p.environment.Set[name] != admin.set[name] {
			keep(Position{}, "value of "+name)
			p.environment.Set[name] = admin.set[name]
		}
	}
	if admin.ephemeral && !p.filesystem.EphemeralHome {
		keep(Position{}, "choice of home")
		p.filesystem.EphemeralHome = true
	}
}
