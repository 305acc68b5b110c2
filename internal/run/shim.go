package run

import (
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/sandbox"
)

// shimDir is first on PATH inside. It is empty until git or rm needs postern to stand in for it, as package shim explains.
const shimDir = sandbox.OwnDir + "/shim"

// addShimDir returns the function that puts a program's shim there, at any time. Runs of one kind share the directory.
func (s *session) addShimDir(l *sandbox.Layout, kind string) (enable func(program string), err error) {
	dir := filepath.Join(s.project.State(), "shim", kind)
	l.Binds, s.shimStore = append(l.Binds, sandbox.Bind{Source: dir, Path: shimDir}), dir
	done := map[string]bool{}
	return func(program string) {
		if done[program] {
			return
		}
		done[program] = true
		if _, found := environ.LookPath(os.Environ(), program); found {
			_ = os.Symlink(programInside, filepath.Join(dir, program)) // without it, the program says what it can't do
		}
	}, os.MkdirAll(dir, 0o700)
}
