package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// applyLimit removes the settings and credentials that exceed the limit. It does not report them as errors,
// because a user's file could then block the reload of a tighter limit.
func (l *loader) applyLimit() {
	p := l.policy
	if p.limits.addresses = p.upstream.addresses; p.limits.blocks == nil {
		return
	}
	if p.limits.admin == nil {
		p.limits.admin = new(Policy)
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
	p.capDesktop()
	l.capContainers()
	c, fs := &p.limits, &p.filesystem
	fs.Unprotect = c.capExemptions("unprotect", fs.Unprotect, c.admin.filesystem.Unprotect, func(b *limitBlock) []string { return b.unprotect })
	fs.Reveal = c.capExemptions("reveal", fs.Reveal, c.admin.filesystem.Reveal, func(b *limitBlock) []string { return b.reveal })
	p.capSingleValues()
}

// ignore records that a setting has no effect. If at is zero, the limit block's position is cited.
func (c *limitSet) ignore(at Position, what string, b *limitBlock, why string) {
	c.dropped = append(c.dropped, Cap{Position: cmp.Or(at, b.at), Whole: true, Message: what + " is ignored, as " + b.sentence(why)})
}

const keepsAdmins = "keeps the admin's"

func (l *loader) capMode() {
	p, c := l.policy, &l.policy.limits
	mode, at := p.Mode()
	adminMode, adminAt := c.admin.Mode()
	b := c.deniesMode(mode)
	if b == nil && mode.looserThan(adminMode) {
		b = c.deniesUserRules()
	}
	if b == nil {
		return
	}
	if at.Layer == Flags && at.Line == 0 && l.running == nil {
		l.problems = append(l.problems, Problem{Position: at, Message: b.sentence(fmt.Sprintf("does not allow the mode %q", mode))})
	}
	c.ignore(at, fmt.Sprintf("the mode %q", mode), b, "does not allow it")
	p.mode, p.modeAt = EnforceMode, b.at
	if mode.looserThan(adminMode) && c.deniesMode(adminMode) == nil {
		p.mode, p.modeAt = adminMode, adminAt
	}
}

// deniesAccess returns the block that forbids postern to read one of the sources or to call one of the URLs,
// and the reason. It skips empty sources and URLs.
func (p *Policy) deniesAccess(sources []SecretSource, urls ...string) (*limitBlock, string) {
	for _, s := range sources {
		kind := s.function()
		if b := p.limits.first(func(b *limitBlock) bool { return leavesOut(b.stores, kind) }); b != nil && kind != "" {
			return b, fmt.Sprintf("does not allow secrets from %s()", kind)
		}
		if s.VaultPath != "" {
			if b, server := p.limits.deniesVault(); b != nil {
				return b, "does not allow " + server
			}
		}
	}
	for _, text := range urls {
		u, err := url.Parse(text)
		if text == "" || text == Direct || err != nil {
			continue // The loader has already reported a malformed URL.
		}
		t, _ := ParseTarget(u.Host, cmp.Or(schemePort(u.Scheme), 1080))
		if p.openedByAdmin(t) {
			continue
		}
		if b := cmp.Or(p.limits.deniesTarget(t), p.limits.deniesUserRules()); b != nil {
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

// withhold keeps secrets out of the sandbox even though the policy no longer reads them.
func (p *Policy) withhold(sources []SecretSource) {
	for _, s := range sources {
		if p.withheld = append(p.withheld, s.variable()); s.File != "" {
			p.filesystem.Hide = append(p.filesystem.Hide, []string{s.File})
		}
	}
}

// tokenURLs returns the URLs that postern itself calls to get or revoke the credential's tokens.
func (c *Credential) tokenURLs() []string {
	switch o := c.OAuth; {
	case o != nil && o.Issuer == "" && o.TokenURL == "":
		return []string{o.Resource, o.DeviceURL, o.RevocationURL}
	case o != nil:
		return []string{o.Issuer, o.TokenURL, o.DeviceURL, o.RevocationURL}
	case c.GitHubApp != nil:
		return []string{c.GitHubApp.APIURL}
	case c.Registry != nil:
		return []string{c.Registry.TokenURL}
	case c.AWS != nil && c.AWS.Role != nil:
		return []string{c.AWS.Role.STSURL}
	case c.Cloud() != nil:
		return []string{c.Cloud().TokenURL}
	case c.Capture != nil:
		return []string{c.Capture.RevokeURL}
	}
	return nil
}

func (p *Policy) capCredentials() {
	c := &p.limits
	var keyless []*Rule
	for _, r := range c.credentials {
		b, why := c.deniesUserRules(), takesNoRule
		if r.position.byAdmin() {
			continue
		} else if b == nil || r.position.Layer == Admin {
			b, why = p.deniesAccess(r.credential.Sources, r.credential.tokenURLs()...)
		}
		if b == nil {
			b, why = c.deniesKind(r.credential.kind)
		}
		if b == nil {
			b, why = p.deniesTLS(r.credential)
		}
		for _, name := range []string{r.credential.Env, cmp.Or(r.credential.Database, new(DatabaseLogin)).URLEnv} {
			if _, set := c.admin.environment.Set[name]; set && b == nil && r.position.Layer != Admin {
				b, why = c.blocks[0], keepsAdmins+" value of "+name
			}
		}
		if b == nil {
			continue
		}
		c.dropped = append(c.dropped, inactive(new(*r), b, why))
		p.withhold(r.credential.Sources)
		// A preset's allow rule stays, and must not carry a stranger's key in place of the user's.
		if r.credential.optional && r.credential.Foreign != PassForeign {
			guard := r.credential.keyless()
			keyless = append(keyless, guard)
			p.gateway.addBeside(r, guard)
		}
		r.retired, r.hosts = true, hostSet{} // Client blocks hold the same pointer.
	}
	p.grants = append(slices.DeleteFunc(p.grants, func(r *Rule) bool { return r.retired }), keyless...)
}

// capUpstream keeps or drops whole blocks, so that one layer's password or CA is never used for another
// layer's proxy.
func (p *Policy) capUpstream() {
	c, u := &p.limits, p.upstream
	if len(u.Blocks) == len(c.admin.upstream.Blocks) {
		return
	}
	b, why := c.blocks[0], keepsAdmins
	sources := []SecretSource{u.Password, u.Key}
	if c.admin.upstream.Proxy == "" {
		b, why = p.deniesAccess(sources, u.Proxy)
	}
	if b != nil {
		c.ignore(u.Blocks[len(u.Blocks)-1], "upstream", b, why)
		p.withhold(sources)
		p.upstream = c.admin.upstream
	} else if b := c.deniesUserRules(); b != nil && u.Roots != c.admin.upstream.Roots {
		// Whoever holds the key of a trusted CA can impersonate the hosts of the admin's credentials.
		c.ignore(u.Blocks[len(u.Blocks)-1], "ca_files", b, keepsAdmins)
		p.upstream.Roots = c.admin.upstream.Roots
	}
}

func (p *Policy) capApprover() {
	c, a := &p.limits, p.approver
	if a.At == c.admin.approver.At {
		return
	}
	sources := present(a.Token)
	b, why := c.blocks[0], keepsAdmins
	if c.admin.approver.At == (Position{}) {
		b, why = p.deniesAccess(append(sources, SecretSource{Command: a.Command}), a.URL)
	}
	if b != nil {
		c.ignore(a.At, "the approver", b, why)
		p.withhold(sources)
		p.approver = c.admin.approver
	}
}

// capExports treats an export as a way out of the sandbox, because the sandbox chooses the names and paths in
// the log.
func (p *Policy) capExports() {
	p.exports = slices.DeleteFunc(p.exports, func(e Export) bool {
		sources := present(e.Token)
		b, why := p.deniesAccess(sources, e.OTLP, e.Syslog)
		if path, local := strings.CutPrefix(e.Syslog, "unix://"); local {
			b, why = p.limits.deniesSocket(path), "leaves out "+path
		}
		if b == nil || e.At.byAdmin() {
			return false
		}
		p.limits.ignore(e.At, fmt.Sprintf("the export %q", e.Name), b, why)
		p.withhold(sources)
		return true
	})
}

// capDatabase drops a user's database under any limit on hosts, because its address is a secret and can't be
// checked.
func (p *Policy) capDatabase() {
	d := p.database
	if d == nil || p.databaseAt.byAdmin() {
		return
	}
	sources := []SecretSource{d.URL, d.Key}
	b, why := p.deniesAccess(sources)
	if b == nil {
		b, why = p.limits.first((*limitBlock).restrictsHosts), "caps where data goes"
	}
	if b != nil {
		p.limits.ignore(p.databaseAt, "the database", b, why)
		p.withhold(sources)
		p.database = nil
	}
}

// restrictsHosts reports whether the block caps where traffic goes. Such a block also forbids side channels,
// such as sockets and DNS servers.
func (b *limitBlock) restrictsHosts() bool { return b.capsHosts || b.noRules }

func (c *limitSet) deniesSocket(path string) *limitBlock {
	listed := c.first(func(b *limitBlock) bool { return b.sockets != nil }) != nil
	return c.first(func(b *limitBlock) bool { return leavesOut(b.sockets, path) || !listed && b.restrictsHosts() })
}

func (p *Policy) capSockets() {
	c := &p.limits
	p.filesystem.Sockets = slices.DeleteFunc(slices.Clone(p.filesystem.Sockets), func(path string) bool {
		b := c.deniesSocket(path)
		if b == nil || slices.Contains(c.admin.filesystem.Sockets, path) {
			return false
		}
		c.ignore(Position{}, "the socket "+path, b, leavesItOut)
		return true
	})
}

// capCommands stops other layers from adding to the admin's allow list. If the admin has none, their lists
// can only restrict, and stay.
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

// capRecording turns on the recording that the limit requires, whatever other layers say.
func (p *Policy) capRecording() {
	c, r := &p.limits, &p.recording
	records := func(what string) *limitBlock {
		return c.first(func(b *limitBlock) bool { return slices.Contains(b.record, what) })
	}
	r.ExecRequired = c.admin.recording.Exec || records("exec") != nil
	r.Exec, r.File = r.Exec || r.ExecRequired, r.File || records("file") != nil
	b, wanted := records("arguments"), Recording{Arguments: true}
	if b == nil {
		b, wanted = c.deniesUserRules(), c.admin.recording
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
	// A DNS server learns the names that are looked up, and decides where they lead.
	if len(p.dns.Servers) > len(admin.dns.Servers) && (admin.dns.Servers != nil || c.first((*limitBlock).restrictsHosts) != nil) {
		keep(Position{}, "choice of dns servers")
		p.dns.Servers = admin.dns.Servers
	}
	least := admin.retention
	if c.deniesUserRules() != nil {
		least.MaxAge, least.MaxSize = cmp.Or(least.MaxAge, defaultMaxAge), cmp.Or(least.MaxSize, defaultMaxSize)
		if len(p.dns.Forward) > len(admin.dns.Forward) {
			keep(Position{}, "dns forward")
			p.dns.Forward = admin.dns.Forward
		}
	}
	if r := p.retention.withDefaults(); r.MaxAge < least.MaxAge || r.MaxSize < least.MaxSize {
		keep(r.at, "shorter keeping of logs")
		p.retention.MaxAge, p.retention.MaxSize = max(r.MaxAge, least.MaxAge), max(r.MaxSize, least.MaxSize)
	}
	for _, name := range slices.Sorted(maps.Keys(admin.environment.Set)) {
		if p.environment.Set[name] != admin.environment.Set[name] {
			keep(Position{}, "value of "+name)
			p.environment.Set[name] = admin.environment.Set[name]
		}
	}
	if admin.filesystem.EphemeralHome && !p.filesystem.EphemeralHome {
		keep(Position{}, "choice of home")
		p.filesystem.EphemeralHome = true
	}
}
