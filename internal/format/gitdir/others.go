package gitdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/fspath"
)

// A Worktree is a linked worktree, as its repository has it on record.
type Worktree struct {
	Name     string
	Record   string // the file that says where it is
	Checkout string
}

// Others returns the repository's linked worktrees other than r's own. It follows no symbolic link, which
// could lead to another repository's records.
func (r Repository) Others() []Worktree {
	var found []Worktree
	dir := filepath.Join(r.Common, "worktrees")
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		record := filepath.Join(dir, entry.Name(), "gitdir")
		if slices.ContainsFunc([]string{r.Common, dir, filepath.Dir(record), record}, isLink) {
			continue
		}
		if path, err := readPath(record, ""); err == nil && filepath.Dir(record) != r.Dir {
			found = append(found, Worktree{entry.Name(), record, filepath.Dir(filepath.Clean(path))})
		}
	}
	return found
}

// storage lists the directories that git and its extensions fill with many files, and that hold no checkout.
var storage = strings.Fields("annex hooks info lfs logs modules objects refs reftable rr-cache svn worktrees")

// maxDepth, in bytes of path, keeps the paths of nested checkouts short enough to be opened.
const maxDepth = 1 << 10

// Lodgers returns the checkouts other than own that lie inside the git directory, as those of a bare
// repository often do. It searches for them, because a sandbox can change git's records. An unreadable
// directory counts as one, since whoever removed its permissions can restore them. For a checkout that
// contains own, it returns the other entries.
func (r Repository) Lodgers(own string) []string {
	var found []string
	var search func(dir string)
	search = func(dir string) {
		entries, err := os.ReadDir(dir)
		_, gitErr := os.Lstat(filepath.Join(dir, ".git"))
		isCheckout := dir != r.Common && !errors.Is(gitErr, fs.ErrNotExist)
		if err != nil || (isCheckout || len(dir) > len(r.Common)+maxDepth) && !fspath.Within(own, dir) {
			found = append(found, dir)
			return
		}
		for _, entry := range entries {
			switch path := filepath.Join(dir, entry.Name()); {
			case isCheckout && !fspath.Within(own, path):
				if entry.Type() != fs.ModeSymlink {
					found = append(found, path)
				}
			case entry.IsDir() && path != own && (dir != r.Common || !slices.Contains(storage, entry.Name())):
				search(path)
			}
		}
	}
	search(r.Common)
	return found
}
