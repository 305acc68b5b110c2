package run

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/run/stray"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/sandbox"
)

// reportStrays lists, at exit, the files that the command seemed to write to the host but
// that landed in the private home or the sandbox's /tmp.
func (r *runner) reportStrays() error {
	homeDir, err := fspath.Real(r.layout.Home)
	r.onStart = append(r.onStart, func(*sandbox.Command) error {
		l, parent, since := r.layout, filepath.Dir(r.Project.Root), stray.Now()
		// A directory that can't be opened is no reason to stop a run.
		open, path := os.Open, l.HomeStore
		if path == "" {
			open, path = r.box.OpenDir, homeDir
		}
		if !fspath.Within(parent, homeDir) && r.Project.IsSandboxOwn(parent) && !isGranted(l, parent) {
			if temp, _ := r.box.OpenDir(parent); temp != nil {
				r.Defer("stray repositories", func() {
					r.tellOfRepositories(parent, stray.Repositories(temp))
					temp.Close()
				})
			}
		}
		if home, _ := open(path); home != nil {
			r.Defer("stray files", func() {
				r.tellOfDocuments(l, stray.New(home, since, func(rel string) stray.Choice { return chooseInHome(l, homeDir, rel) }))
				r.tellOfLeftovers(l, home, homeDir)
				home.Close()
			})
		}
		return nil
	})
	return err
}

// chooseInHome leaves out of the search what tools or postern put in the private home.
func chooseInHome(l sandbox.Layout, home, rel string) stray.Choice {
	top, _, _ := strings.Cut(rel, "/")
	path := filepath.Join(home, rel)
	if _, given := l.Files[path]; given || project.IsToolData(top) || strings.HasPrefix(filepath.Base(rel), ".") {
		return stray.Skip
	}
	if slices.ContainsFunc(slices.Concat(l.Read, l.Write, l.Sockets), func(granted string) bool {
		return fspath.Within(granted, path) || fspath.Within(granted, filepath.Join(l.Home, rel))
	}) {
		return stray.Enter
	}
	return stray.Consider
}

func (r *runner) tellOfDocuments(l sandbox.Layout, names []string) {
	if len(names) == 0 {
		return
	}
	tell, where := r.Tell, "dropped with the ephemeral home"
	if l.HomeStore != "" {
		tell, where = r.Inform, "written to the private home, which is "+fspath.Abbreviate(l.HomeStore, r.Project.Home)+" on the host"
	}
	tell(textfile.Printable(where+": "+listStrays("~", names)) + "\n  to write to such a path in your own home, " + howToGrant)
}

// tellOfRepositories is for a workspace directly in /tmp. Of all that is created beside it,
// only repositories are certainly not temporary files.
func (r *runner) tellOfRepositories(dir string, names []string) {
	if len(names) > 0 {
		r.Tell(textfile.Printable(fmt.Sprintf("dropped with the sandbox's own %s: %s", dir, listStrays(dir, names))) + "\n  to keep such a directory, " + howToGrant)
	}
}

// tellOfLeftovers says, once, where to find the private home's files that the fence now covers.
func (r *runner) tellOfLeftovers(l sandbox.Layout, home *os.File, homeDir string) {
	rel, ok := fspath.Below(l.Fence.Dir, homeDir)
	marker := filepath.Join(r.Project.State(), "told-of-leftovers")
	if !ok || r.Quiet || l.HomeStore == "" || !r.opts.Posture.hasNamespaces() || unix.Access(marker, unix.F_OK) == nil || !stray.HoldsFiles(home, rel) {
		return
	}
	r.Tell(textfile.Printable(fmt.Sprintf("earlier runs wrote files beside the workspace, to ~/%s in the private home, where the sandbox no longer sees them; they are in %s",
		rel, fspath.Abbreviate(filepath.Join(l.HomeStore, rel), r.Project.Home))))
	_ = os.WriteFile(marker, nil, 0o600) // If this fails, the notice is repeated.
}

func listStrays(dir string, names []string) string {
	var shown []string
	for _, name := range names {
		shown = append(shown, fmt.Sprintf("%s/%.200s", dir, name))
	}
	return changeset.Summarize(shown)
}
