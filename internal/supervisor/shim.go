package supervisor

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/postern/postern/internal/environ"
	"github.com/postern/postern/sandbox"
)

// shimDir is first on PATH inside. It is empty until git needs postern to stand in for it, as package shim explains.
const shimDir = sandbox.OwnDir + "/shim"

// addShimDir returns the function that puts the shim there, at any time. Runs of one kind share the directory.
func (s *session) addShimDir(l *sandbox.Layout, kind string) (enable func(), err error) {
	dir := filepath.Join(s.project.State(), "shim", kind)
	l.Binds, s.hasShimDir = append(l.Binds, sandbox.Bind{Source: dir, Path: shimDir}), true
	return sync.OnceFunc(func() {
		if _, found := environ.LookPath(os.Environ(), "git"); found {
			_ = os.Symlink(programInside, filepath.Join(dir, "git")) // without it, git says what it can't do
		}
	}), os.MkdirAll(dir, 0o700)
}
