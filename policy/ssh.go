package policy

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// agentSource is what a limit's secrets call the host's SSH agent.
const agentSource = "ssh_agent"

// SSH is a credential with an ssh block. It is no Credential, as nothing of it
// is ever added to a request: its Rule only allows a tunnel.
type SSH struct {
	Name    string
	Rule    *Rule
	Targets []Target
	Users   []string

	// Agent says that the keys are in the host's agent: those with these
	// SHA-256 Fingerprints, or all if there are none. Otherwise Key is set.
	Agent                        bool
	Fingerprints                 []string
	Key, Passphrase, Certificate *SecretSource

	// KnownHosts is the text of a known_hosts file. If it is empty, the user's and the system's count.
	KnownHosts string
	knownFrom  string // for people
}

// Sources returns all the secrets that the credential reads.
func (c *SSH) Sources() []SecretSource {
	var all []SecretSource
	for _, s := range []*SecretSource{c.Key, c.Passphrase, c.Certificate} {
		if s != nil {
			all = append(all, *s)
		}
	}
	return all
}

// String says, for people, which key logs in where.
func (c *SSH) String() string {
	key := "any key in your SSH agent"
	if c.Key != nil {
		key = "the key " + c.Key.String()
	} else if c.Fingerprints != nil {
		key = strings.Join(c.Fingerprints, " or ") + " from your SSH agent"
	}
	if c.Passphrase != nil {
		key += ", opened by " + c.Passphrase.String()
	}
	if c.Certificate != nil {
		key += ", and the certificate " + c.Certificate.String()
	}
	return fmt.Sprintf("logs in by SSH as %s, with %s, to %s; host keys from %s", strings.Join(c.Users, " or "), key, c.Rule, c.knownFrom)
}

// SSH returns the credentials that have an ssh block. The caller must not change them.
func (p *Policy) SSH() []*SSH { return slices.Clone(p.ssh.credentials) }

// HTTPSRemotes returns where git's SSH remotes go instead: the hosts of the rules with rewrite_ssh.
func (p *Policy) HTTPSRemotes() []Target { return slices.Clone(p.ssh.rewrites) }

// DecideSSH says whether c may log in to t, whoever the user is. The verdict is
// Allow or Deny: what needs approval is the connection.
func (p *Policy) DecideSSH(c *SSH, t Target) Decision {
	switch d := p.DecideConnection(t); {
	case !slices.Contains(p.ssh.credentials, c) || !c.Rule.names(t):
		return refuse(NoRule, c.Rule.id+" is not for this host")
	case d.Verdict == Deny:
		return d
	case c.Rule.expired():
		return lapsed(c.Rule)
	case !p.limits.counts(c.Rule, p.limits.withoutTarget(t)):
		// A rule of the admin's allows the connection, and no more.
		return Decision{Verdict: Deny, Reason: OverLimit, Capped: true, Rule: c.Rule, Message: c.Rule.id + " is inactive here, as the admin's limit leaves it out"}
	}
	return byRule(c.Rule)
}

// sshSettings are all that a policy says about SSH.
type sshSettings struct {
	credentials []*SSH
	first       []*SSH // those that the run began with
	rewrites    []Target
}

// dropSSH takes credentials away, and their rules.
func (p *Policy) dropSSH(drop func(*SSH) bool) {
	p.ssh.credentials = slices.DeleteFunc(slices.Clone(p.ssh.credentials), func(c *SSH) bool {
		if !drop(c) {
			return false
		}
		p.grants = slices.DeleteFunc(p.grants, func(r *Rule) bool { return r == c.Rule })
		return true
	})
}

// capSSH is capCredentials for SSH.
func (p *Policy) capSSH() {
	p.dropSSH(func(c *SSH) bool {
		at := c.Rule.position
		b, why := p.limits.withoutRules(), takesNoRule
		if b == nil || at.Layer == Admin {
			b, why = p.objection(c.Sources())
		}
		if b == nil {
			b, why = p.limits.withoutKind("ssh")
		}
		if b == nil && c.Agent {
			b, why = p.limits.first(func(b *Limit) bool { return leavesOut(b.stores, agentSource) }), "does not allow keys from the SSH agent"
		}
		if b == nil || at.byAdmin() {
			return false
		}
		p.limits.dropped = append(p.limits.dropped, inactive(c.Rule, b, why))
		p.withhold(c.Sources())
		return true
	})
	p.ssh.first = p.ssh.credentials
}

// followSSH lets a credential's hosts, users and host keys change, and not its
// key: the sandbox may see a new source, and may have no agent.
func (p *Policy) followSSH(running *Policy) {
	if !slices.Equal(p.ssh.rewrites, running.ssh.rewrites) {
		p.postponed = append(p.postponed, "rewrite_ssh")
	}
	p.ssh.first, p.ssh.rewrites = running.ssh.first, running.ssh.rewrites
	p.dropSSH(func(c *SSH) bool {
		i := slices.IndexFunc(p.ssh.first, c.sameKey)
		if i < 0 {
			p.postponed = append(p.postponed, c.Rule.id+", which is off until then")
			return true
		}
		was := p.ssh.first[i]
		if c.KnownHosts != was.KnownHosts || slices.ContainsFunc(c.Targets, func(t Target) bool { return !was.Rule.names(t) }) {
			p.postponed = append(p.postponed, "the sandbox's known_hosts for "+c.Rule.id)
		}
		return false
	})
}

func (c *SSH) sameKey(other *SSH) bool {
	return c.Name == other.Name && c.Rule.position.Path == other.Rule.position.Path && c.Agent == other.Agent &&
		reflect.DeepEqual([]*SecretSource{c.Key, c.Passphrase, c.Certificate}, []*SecretSource{other.Key, other.Passphrase, other.Certificate})
}
