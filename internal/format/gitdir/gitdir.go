// Package gitdir reads a git repository that a sandbox may have written: its location, refs, index and
// history.
//
// A checkout's .git can be a file that points anywhere. Such a pointer is believed only if its target, which
// the sandbox could not write to, points back.
package gitdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
)

const maxPointerSize = 8 << 10

// A Repository is a checkout's git directories.
type Repository struct {
	Dir    string // has the checkout's HEAD and index
	Common string // has the objects, refs and settings; Dir, unless the checkout is a linked worktree
	// Detour means that .git reaches Dir through symbolic links.
	Detour bool
}

// Own returns the repository that git init would create in a checkout.
func Own(checkout string) Repository {
	dir := filepath.Join(checkout, ".git")
	return Repository{Dir: dir, Common: dir}
}

// IsPointer reports whether a checkout's .git is a file.
func IsPointer(checkout string) bool {
	info, err := os.Lstat(Own(checkout).Dir)
	return err == nil && info.Mode().IsRegular()
}

// Claimed returns the repository that git would use for a checkout, with symbolic links resolved. Nothing is
// verified; see Verify. If there is no .git, or with an error, it returns Own.
func Claimed(checkout string) (Repository, error) {
	path := Own(checkout).Dir
	route, err := fspath.Resolve(path)
	if err == nil && route.Exists && !route.IsDir {
		route, err = follow(path, "gitdir: ")
	}
	if err != nil {
		return Own(checkout), err
	}
	r := Repository{Dir: route.Real, Common: route.Real, Detour: len(route.Links) > 0}
	// A link could lead to a key file, whose content a message would then quote as a path.
	if file := filepath.Join(r.Dir, "commondir"); !isLink(file) {
		if common, err := follow(file, ""); err == nil {
			r.Common = common.Real
		}
	}
	return r, nil
}

// Verify returns an error unless r, which lies outside the checkout, is provably that checkout's repository.
func (r Repository) Verify(checkout string) error {
	switch {
	case !IsPointer(checkout):
		return errors.New("a symbolic link can't be verified")
	case isDiverted(checkout):
		return errors.New("the way there has a link that a sandbox could have made")
	case fspath.Within(r.Dir, checkout):
		return errors.New("only the workspace itself says so")
	case !isRepository(r.Common):
		return errors.New("that is no repository")
	case r.Dir != r.Common && filepath.Dir(r.Dir) != filepath.Join(r.Common, "worktrees"):
		return errors.New("that is not where the worktree is registered")
	}
	// A link or ".." within the checkout could redirect a pointer that was meant for another checkout.
	if back, err := r.checkout(); err != nil || back.Real != checkout || back.Redirectable(checkout) {
		return errors.New("that does not point back (after a move: git worktree repair)")
	}
	return nil
}

// isDiverted reports whether a link is among the last two names of a pointer,
// as in worktrees/NAME. Those lie in the git directory, which is writable inside.
func isDiverted(checkout string) bool {
	path, _ := readPath(Own(checkout).Dir, "gitdir: ")
	for range 2 {
		dir, name := filepath.Split(strings.TrimRight(path, "/"))
		if isLink(dir + name) {
			return true
		}
		path = dir
	}
	return false
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().Type() == fs.ModeSymlink
}

// checkout returns the checkout that r says it belongs to.
func (r Repository) checkout() (fspath.Route, error) {
	if r.Dir != r.Common {
		path, err := readPath(filepath.Join(r.Dir, "gitdir"), "")
		if err != nil {
			return fspath.Route{}, err
		}
		return fspath.Resolve(strings.TrimSuffix(path, "/.git"))
	}
	// A submodule. Sparse checkout moves the setting to the first of these.
	for _, name := range []string{"config.worktree", "config"} {
		settings, _ := gitconfig.ReadFile(filepath.Join(r.Dir, name))
		if path, ok := gitconfig.Last(settings, "core.worktree"); ok {
			return fspath.Resolve(from(r.Dir, path))
		}
	}
	return fspath.Route{}, fs.ErrNotExist
}

// Branch returns the branch that is checked out, or "".
func (r Repository) Branch() string {
	head, _ := textfile.Read(filepath.Join(r.Dir, "HEAD"), maxPointerSize)
	if name, ok := strings.CutPrefix(string(head), "ref: refs/heads/"); ok {
		return strings.TrimSpace(name)
	}
	return ""
}

func isRepository(dir string) bool {
	for _, name := range []string{"HEAD", "objects", "refs"} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err != nil {
			return false
		}
	}
	return true
}

func follow(file, prefix string) (fspath.Route, error) {
	path, err := readPath(file, prefix)
	if err != nil {
		return fspath.Route{}, err
	}
	return fspath.Resolve(path)
}

// readPath returns the path that a file holds after prefix.
func readPath(file, prefix string) (string, error) {
	data, err := textfile.Read(file, maxPointerSize)
	if err != nil {
		return "", err
	}
	path, ok := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if !ok || path == "" {
		return "", fmt.Errorf("%s does not name a git directory", file)
	}
	return from(filepath.Dir(file), path), nil
}

// from joins a relative path to dir. It does not clean the result, because ".." may follow a symbolic link.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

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
