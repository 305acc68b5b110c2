package sshagent

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/postern/postern/internal/format/knownhosts"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

const maxKnownHostsSize = 32 << 20

func hostOf(t policy.Target) knownhosts.Host {
	return knownhosts.Host{Name: t.Host.String(), Port: t.Port}
}

// known returns the host keys that apply to c. A file that can't be read is an error, because it may hold a revocation.
// An invalid line is skipped, as ssh does.
func (a *Agent) known(c *policy.SSH) (knownhosts.List, error) {
	all, _ := knownhosts.Parse(c.KnownHosts)
	if c.KnownHosts != "" {
		return all, nil
	}
	for _, path := range a.KnownHosts {
		raw, err := textfile.Read(path, maxKnownHostsSize)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("can't read the host keys: %w", err)
		}
		list, _ := knownhosts.Parse(string(raw))
		all = append(all, list...)
	}
	return all, nil
}

// Carried returns the known_hosts file for the sandbox, which has only the entries of the policy's hosts. notes has a
// warning for each host that no login can succeed at.
func (a *Agent) Carried() (file string, notes []string) {
	var b strings.Builder
	for _, c := range a.Policy().SSH() {
		known, err := a.known(c)
		if err != nil {
			notes = append(notes, fmt.Sprintf("%s can't log in: %v", c.Rule.ID(), err))
			continue
		}
		for _, t := range c.Targets {
			own := known.For(hostOf(t))
			if b.WriteString(own.String()); own.Vouches() {
				continue
			}
			fix := "connect once with ssh outside the sandbox, or put its key in host_keys"
			if c.KnownHosts != "" {
				fix = "add its key to host_keys or known_hosts"
			}
			notes = append(notes, fmt.Sprintf("%s (%s) can't log in to %s, whose host key is not known; %s", c.Rule.ID(), c.Rule.Position(), t, fix))
		}
	}
	return b.String(), notes
}
