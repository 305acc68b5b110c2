package session

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/internal/workspace/protect"
	"github.com/postern/postern/policy"
)

// GuardHost returns what package protect needs to know about the host, for use outside a
// run. Notices go to w, and nothing is logged.
func GuardHost(p *project.Project, w io.Writer) protect.Host {
	return guardHost(p, w, []string{p.Root, p.HomeStore()})
}

// GuardHost is like the function of the same name, with all the paths that the session's policy makes writable.
func (s *Session) GuardHost() protect.Host { return guardHost(s.Project, os.Stderr, s.Writable) }

func guardHost(p *project.Project, w io.Writer, writable []string) protect.Host {
	return protect.Host{
		State:        p.State(),
		Dir:          p.Dir,
		Ledger:       filepath.Join(p.StateDir, "authors"),
		Environ:      sync.OnceValue(func() []string { return slices.Clip(p.SafeEnvironment(writable)) }),
		MayBePlanted: func(path string) bool { return p.MayBePlanted(path, writable) },
		Tell:         func(line string) { fmt.Fprintf(w, "postern: %s\n", line) },
		Log:          func(audit.Event) {},
		HasPushed:    func() bool { return true }, // Nobody knows what a killed run did.
		Trusted: func(path string) bool {
			// The sandbox can make a file slow to parse, so only one with a trust record is parsed.
			digest, _ := p.Trust.Digest(project.TrustKey(path))
			if digest == "" {
				return false
			}
			pol, err := policy.Load(p.Config(policy.File{Layer: policy.Project, Path: path}))
			return err == nil && pol.Documents()[0].Digest == digest
		},
	}
}
