// Package policy turns HCL files into an immutable Policy and answers, with
// reasons, what it allows.
//
//	p, err := policy.Load(policy.Config{
//		Files: []policy.File{{Layer: policy.Project, Path: "postern.hcl"}},
//	})
//	…
//	target, err := policy.ParseTarget("example.com:443", 0)
//	…
//	if d := p.DecideConnection(target); d.Verdict != policy.Allow {
//		log.Print(d.Message)
//	}
//
// The policy is asked as more becomes known: about a name, a connection, a
// request, and last about each address that is to be dialled. The order of
// rules never matters: deny beats ask, ask beats allow, and the mode
// decides the rest.
//
// Load does not ask whether a file deserves trust, and it reads no secret.
// docs/reference/policy.md describes the format.
package policy

import (
	"maps"
	"slices"
	"time"
)

// A Policy is safe for concurrent use. The zero Policy allows nothing.
type Policy struct {
	// Each list is sorted, credentials first, so that the rule which a decision
	// cites does not depend on the order of the files.
	grants, asks, denies []*Rule

	mode      Mode
	modeAt    Position
	approver  Approver
	retention Retention
	recording Recording
	exports   []Export
	commands  commandRules
	resources Resources
	limits    ceiling
	bundles   []Subscription
	gateway   gatewayBlocks
	// withoutPersonal says that the User layer grants nothing outside its client blocks.
	withoutPersonal bool
	database        *Database // without its At, so that an edit above the block is no change
	databaseAt      Position
	filesystem      Filesystem
	environment     Environment
	upstream        Upstream
	dns             DNS
	ssh             sshSettings
	presets         []string
	presetTexts     map[string]string
	started         time.Time // from when an expiry such as "8h" counts
	postponed       []string
	withheld        []string // the variables of optional credentials that were left out
	tests           []testCase
	documents       []Document
	warnings        []Problem
	digest          string
}

// Filesystem is the sum of the filesystem blocks.
type Filesystem struct {
	Read, Write []string // absolute
	Sockets     []string // Unix sockets of the host, absolute
	// Hide and Protect hold one list of gitignore patterns for each block, so
	// that one block's "!" can't undo another's pattern. A pattern that starts
	// with "~/" or "../" is outside the workspace.
	Hide, Protect [][]string
	// Unprotect has the same form, and lifts the built-in protection from what it
	// matches in the workspace. It never lifts it from a match of Protect or from a policy file.
	Unprotect [][]string
	// Reveal has the same form, and lifts the built-in cover from the secret files
	// that it matches in the workspace. It never lifts it from a match of Hide.
	Reveal        [][]string
	EphemeralHome bool
	// ReadOnly says that the workspace can't be written to.
	ReadOnly bool
}

// Environment is the sum of the environment blocks.
type Environment struct {
	Pass []string // names, in which * stands for any text
	Set  map[string]string
	// Secret are the variables that hold secrets. They stay out whatever Pass says.
	Secret []string
}

// A Document is a policy file as it was read.
type Document struct {
	File
	Lists []string // the hosts_file lists, known_hosts and ca_files that it names, as absolute paths
	// Digest is a SHA-256, in hex, over the bytes of the file and its lists.
	Digest string
	// Contents are those bytes, by path.
	Contents map[string]string
}

// Rules returns every rule: credentials, then allow, ask and deny rules.
func (p *Policy) Rules() []*Rule {
	return slices.DeleteFunc(slices.Concat(p.grants, p.asks, p.denies), func(r *Rule) bool { return r.retired })
}

// Credentials returns every credential. The caller must not change them.
func (p *Policy) Credentials() []*Credential {
	return p.credentials(func(r *Rule) bool { return !r.retired })
}

// CredentialsAt returns the credentials for t, whatever their methods, paths and expiry.
func (p *Policy) CredentialsAt(t Target) []*Credential {
	return p.credentials(func(r *Rule) bool { return r.names(t) })
}

func (p *Policy) credentials(test func(*Rule) bool) []*Credential {
	var found []*Credential
	for _, r := range p.grants {
		if r.credential != nil && test(r) {
			found = append(found, r.credential)
		}
	}
	return found
}

// Filesystem returns what the sandbox may read and write.
func (p *Policy) Filesystem() Filesystem {
	f := p.filesystem
	f.Read, f.Write, f.Sockets = slices.Clone(f.Read), slices.Clone(f.Write), slices.Clone(f.Sockets)
	f.Hide, f.Reveal = cloneLists(f.Hide), cloneLists(f.Reveal)
	f.Protect, f.Unprotect = cloneLists(f.Protect), cloneLists(f.Unprotect)
	return f
}

func cloneLists(lists [][]string) [][]string {
	var out [][]string
	for _, list := range lists {
		out = append(out, slices.Clone(list))
	}
	return out
}

// Environment returns the variables that the sandbox gets.
func (p *Policy) Environment() Environment {
	secret := append(slices.Clone(p.withheld), p.upstream.Password.Env)
	var sources []SecretSource
	if p.approver.Token != nil {
		sources = append(sources, *p.approver.Token)
	}
	for _, e := range p.exports {
		if e.Token != nil {
			sources = append(sources, *e.Token)
		}
	}
	if d := p.database; d != nil {
		sources = append(sources, d.URL, d.Key)
	}
	for _, c := range p.Credentials() {
		sources = append(sources, c.Sources...)
	}
	for _, c := range p.ssh.credentials {
		sources = append(sources, c.Sources()...)
	}
	for _, source := range sources {
		secret = append(secret, source.Env)
		if source.VaultPath != "" {
			secret = append(secret, "VAULT_TOKEN")
		}
	}
	secret = slices.DeleteFunc(secret, func(name string) bool { return name == "" })
	return Environment{slices.Clone(p.environment.Pass), maps.Clone(p.environment.Set), secret}
}

// Documents returns the files that the policy was read from.
func (p *Policy) Documents() []Document {
	docs := slices.Clone(p.documents)
	for i := range docs {
		docs[i].Lists, docs[i].Contents = slices.Clone(docs[i].Lists), maps.Clone(docs[i].Contents)
	}
	return docs
}

// Digest identifies the policy: a SHA-256, in hex, over all its files and flags.
func (p *Policy) Digest() string { return p.digest }

// LocalTargets returns the ports of this machine's loopback that grants name
// one by one, each under the name that the grant uses.
func (p *Policy) LocalTargets() []Target {
	var targets []Target
	for _, r := range p.grants {
		for _, e := range r.hosts.entries {
			if !r.allows() {
				break
			}
			h := Host{name: e.name}
			if e.prefix().IsSingleIP() {
				h = Host{addr: e.prefix().Addr()}
			}
			if !h.IsLocalhost() || e.form == formBelow {
				continue
			}
			for _, port := range e.ports.list() {
				if !slices.ContainsFunc(targets, func(t Target) bool { return t.Port == port }) {
					targets = append(targets, Target{h, port})
				}
			}
		}
	}
	return targets
}
