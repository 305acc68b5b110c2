package run

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/sandbox"
)

const howToGrant = "make it outside the sandbox, and add it to write in the policy's filesystem block"

// fenceNote is for whoever gets EROFS beside the workspace and lists the
// directory. postern itself can't see that error without tracing every call.
const fenceNote = `This directory is read-only inside postern's sandbox, and shows only what the policy grants.

To write to a path here, such as a git worktree, ask the user to make it outside the sandbox,
and to add this to the policy for the next run:

  filesystem { write = ["../NAME"] }

Or keep it in the workspace, as in: git worktree add .worktrees/NAME
`

// fenceWorkspace makes a write beside the workspace fail, and names the grant that would allow it.
func (s *session) fenceWorkspace(l *sandbox.Layout) (d duty, err error) {
	l.Fence = sandbox.Fence{Dir: s.project.Fence(), NotePath: filepath.Join(filepath.Dir(s.project.Root), "READ-ONLY.txt"), Note: []byte(fenceNote)}
	d.exited = func(status int) {
		if status == 0 || s.Quiet {
			return
		}
		if path := s.namedBeside(*l); path != "" {
			s.notices.tell(textfile.Printable(fmt.Sprintf("the command names %s, which is outside the workspace and not granted", fspath.Abbreviate(path, s.project.Home))) +
				"\n  to read it, add it to read; to write to it, " + howToGrant)
		}
	}
	return d, nil
}

// namedBeside returns the first ungranted path beside the workspace that the command's arguments spell out.
func (s *session) namedBeside(l sandbox.Layout) string {
	home, _ := realPath(s.project.Home)
	words := strings.FieldsFunc(s.mask(strings.Join(s.args[1:], " ")), func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`"'=;&|<>()`, r)
	})
	for _, word := range words {
		path := filepath.Clean(word)
		if rest, ok := strings.CutPrefix(word, "~/"); ok {
			path = filepath.Join(home, rest)
		}
		if strings.HasPrefix(word, "../") {
			path = filepath.Join(s.project.Dir, word)
		} else if l.Fence.Dir == "" || !fspath.Within(path, l.Fence.Dir) {
			continue
		}
		if !fspath.Within(s.project.Root, path) && !s.project.IsSandboxOwn(path) && !isGranted(l, path) {
			return path
		}
	}
	return ""
}

func isGranted(l sandbox.Layout, path string) bool {
	return slices.ContainsFunc(slices.Concat(l.Write, l.Read, l.Sockets), func(granted string) bool {
		target, _ := realPath(granted)
		return fspath.Within(path, granted) || target != "" && fspath.Within(path, target)
	})
}
