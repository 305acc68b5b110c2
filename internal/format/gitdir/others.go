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

// Others returns the linked worktrees besides r's own. It follows no link,
// which could lead to the records of another repository.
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

// storage is what git and its extensions fill with many files, and no checkouts.
var storage = strings.Fields("annex hooks info lfs logs modules objects refs reftable rr-cache svn worktrees")

// maxDepth, in bytes of path, keeps what Lodgers returns short enough to be opened.
const maxDepth = 1 << 10

// Lodgers returns the checkouts other than own that lie within the git
// directory, as those of a bare repository often do. It looks for them, since a
// sandbox can change the records. A directory that can't be searched counts as
// one: whoever took its mode away can give it back. Of a checkout that holds
// own, it returns the other parts.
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
