package run

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/sandbox"
)

// workspaceRoots returns the workspace, and the parts of its repository that lie outside it.
func (s *session) workspaceRoots() []string {
	return append([]string{s.project.Root}, s.project.GitDirs...)
}

// layout turns the policy into the sandbox's view of the machine.
func (s *session) layout() (sandbox.Layout, error) {
	fs := s.policy.Filesystem()
	l := sandbox.Layout{
		Read:    fs.Read,
		Write:   slices.Concat(fs.Write, s.workspaceRoots()),
		Sockets: fs.Sockets,
		Home:    s.project.Home,
		Hide:    []string{s.project.ConfigDir, s.project.StateDir},
	}
	l.SSHAgent = len(s.policy.SSH()) > 0
	if fs.ReadOnly {
		l.Protect = s.workspaceRoots()
	}
	if !fs.EphemeralHome {
		l.HomeStore = s.project.HomeStore()
	}
	home, err := realPath(s.project.Home)
	if err != nil {
		return l, err
	}
	granted := slices.Concat(l.Read, l.Write)
	for _, patterns := range fs.Hide {
		l.Hide = append(l.Hide, gitignore.Find(patterns, s.project.Root, home, granted)...)
	}
	for _, use := range secretsOf(s.policy) {
		for _, source := range append(secret.Prerequisites(use.source, os.Environ()), use.source) {
			if source.File != "" && !isMaskedSource(s.policy, source) {
				l.Hide = append(l.Hide, source.File)
			}
		}
	}
	if s.Log != "" {
		l.Hide = append(l.Hide, s.Log)
	}

	for _, patterns := range fs.Protect {
		l.Protect = append(l.Protect, gitignore.Find(patterns, s.project.Root, home, granted)...)
	}
	for _, doc := range s.policy.Documents() {
		l.Protect = append(append(l.Protect, doc.Path), doc.Lists...)
	}
	// Whoever changes these changes the next run: postern itself, and whom it believes.
	self, _ := os.Executable()
	if self != "" {
		l.Programs = map[string]string{"postern": self} // for why and request
	}
	for _, path := range append(filepath.SplitList(os.Getenv("SSL_CERT_DIR")), os.Getenv("SSL_CERT_FILE"), self) {
		if path != "" && !fspath.Within(s.project.Root, s.project.Abs(path)) {
			l.Protect = append(l.Protect, s.project.Abs(path))
		}
	}

	for _, t := range s.policy.LocalTargets() {
		l.LocalPorts = append(l.LocalPorts, t.Port)
	}
	return l, nil
}
