package policy

import (
	"errors"
	"fmt"
	"slices"
)

// RunOptions are the choices of one run that an admin's limit can forbid. A zero field is not checked.
type RunOptions struct {
	// Posture is the name of the sandbox's posture, or "serve" for a proxy with no sandbox.
	Posture string
	// Expose is a port of the host on which a server in the sandbox is published.
	Expose uint16
	// ExposeTo is another user who may connect to exposed ports, as written on the command line.
	ExposeTo string
	// Log is the absolute path of a log file that the user chose.
	Log string
	// Vault is true if the run reads a secret from the server in VAULT_ADDR. The limit applies
	// to the admin's own vault() secrets too, because the user controls that variable.
	Vault bool
}

// CheckRun returns an error that cites the limit block if the admin's limit forbids one of the options.
func (p *Policy) CheckRun(o RunOptions) error {
	c := &p.limits
	if o.Posture != "" {
		b := c.denies(func(b *limitBlock) []string { return b.postures }, func(listed []string) bool { return slices.Contains(listed, o.Posture) })
		// With user_rules = false and no list of postures, only the default posture is allowed.
		if b != nil && (b.postures != nil || o.Posture != "full") {
			return b.forbids(fmt.Sprintf("the posture %q", o.Posture))
		}
	}
	if o.Expose != 0 {
		if b := c.denies(func(b *limitBlock) []string { return b.expose }, func(listed []string) bool {
			return slices.ContainsFunc(listed, func(text string) bool { return parsePortRange(text).has(o.Expose) })
		}); b != nil {
			return b.forbids(fmt.Sprintf("--expose on the host's port %d", o.Expose))
		}
	}
	if o.ExposeTo != "" {
		if b := c.denies(func(b *limitBlock) []string { return b.exposeTo }, func(listed []string) bool {
			return slices.Contains(listed, o.ExposeTo) || slices.Contains(listed, "all")
		}); b != nil {
			return b.forbids("--expose-to " + o.ExposeTo)
		}
	}
	if o.Log != "" {
		if b := c.denies(func(b *limitBlock) []string { return b.logs }, func(dirs []string) bool { return leadsInto(o.Log, dirs) }); b != nil {
			return b.forbids("--log " + o.Log)
		}
	}
	if o.Vault {
		if b, server := c.deniesVault(); b != nil {
			return b.forbids(server)
		}
	}
	return nil
}

func (b *limitBlock) forbids(what string) error {
	return errors.New(b.sentence("does not allow " + what))
}
