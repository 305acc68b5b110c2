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

// fenceNote is a file for whoever gets EROFS beside the workspace and then lists the
// directory. postern can't see that error itself without tracing every system call.
const fenceNote = `This directory is read-only inside postern's sandbox, and shows only what the policy grants.

To write to a path here, such as a git worktree, ask the user to make it outside the sandbox,
and to add this to the policy for the next run:

  filesystem { write = ["../NAME"] }

Or keep it in the workspace, as in: git worktree add .worktrees/NAME
`

// fence makes the directories around the workspace read-only. Otherwise a write
// there would seem to succeed, and land in the private home or the sandbox's /tmp.
func (r *runner) fence() sandbox.Fence {
	return sandbox.Fence{Dir: r.Project.Fence(), NotePath: filepath.Join(filepath.Dir(r.Project.Root), "READ-ONLY.txt"), Note: []byte(fenceNote)}
}

// explainUngrantedPath is called when the command fails. If its arguments name a path beside the workspace, it says how to grant that.
func (r *runner) explainUngrantedPath() {
	if path := r.ungrantedArgument(); path != "" && !r.Quiet {
		r.Tell(textfile.Printable(fmt.Sprintf("the command names %s, which is outside the workspace and not granted", fspath.Abbreviate(path, r.Project.Home))) +
			"\n  to read it, add it to read; to write to it, " + howToGrant)
	}
}

// ungrantedArgument returns the first ungranted path beside the workspace that the command's arguments name.
func (r *runner) ungrantedArgument() string {
	home, _ := fspath.Real(r.Project.Home)
	words := strings.FieldsFunc(r.Mask(strings.Join(r.args[1:], " ")), func(c rune) bool {
		return unicode.IsSpace(c) || strings.ContainsRune(`"'=;&|<>()`, c)
	})
	for _, word := range words {
		path := filepath.Clean(word)
		if rest, ok := strings.CutPrefix(word, "~/"); ok {
			path = filepath.Join(home, rest)
		}
		if strings.HasPrefix(word, "../") {
			path = filepath.Join(r.Project.Dir, word)
		} else if fence := r.layout.Fence.Dir; fence == "" || !fspath.Within(path, fence) {
			continue
		}
		if !fspath.Within(r.Project.Root, path) && !r.Project.IsSandboxOwn(path) && !isGranted(r.layout, path) {
			return path
		}
	}
	return ""
}

func isGranted(l sandbox.Layout, path string) bool {
	return slices.ContainsFunc(slices.Concat(l.Write, l.Read, l.Sockets), func(granted string) bool {
		target, _ := fspath.Real(granted)
		return fspath.Within(path, granted) || target != "" && fspath.Within(path, target)
	})
}
