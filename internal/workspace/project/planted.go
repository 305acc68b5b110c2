package project

import (
	"os"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
)

// MayBePlanted reports whether a sandbox could have put a program at path: one
// that can write to writable, or one in another workspace.
func (p *Project) MayBePlanted(path string, writable []string) bool {
	route, err := fspath.Resolve(path)
	return err != nil || route.Touches(writable...) || p.InAnyWorkspace(route.Real)
}

// SafeEnvironment is the host's environment, less the parts of PATH where a program may be planted.
func (p *Project) SafeEnvironment(writable []string) []string {
	env := os.Environ()
	dirs := slices.DeleteFunc(environ.Path(env), func(dir string) bool { return p.MayBePlanted(dir, writable) })
	return append(env, "PATH="+strings.Join(dirs, string(os.PathListSeparator)))
}
