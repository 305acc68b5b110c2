// Package snapshot saves a git repository's history at the start of each run, so that postern undo can
// restore it.
//
// A run calls [Store.Begin] before its command starts and [Recording.End] afterwards.
// [Store.Plan] compares a snapshot with the repository, and [Plan.Apply] restores it.
//
// A sandbox may have written anything in the repository. So this package follows no link
// there, opens only regular files, and runs git only in empty repositories of its own.
package snapshot

import (
	"crypto/sha256"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
)

const (
	stashRef = "refs/stash"
	// mainCheckout is the key of the checkout whose HEAD is in the git directory itself.
	mainCheckout = "."
)

// A snapshot is the workspace's repository, followed by those of its submodules.
type snapshot []*repository

// A repository is the content of one git directory at one time.
type repository struct {
	Dir        string              // absolute, and free of links
	Refs       map[string]string   // by full name, without the stash
	Stash      []gitdir.StashEntry // the oldest first
	Checkouts  map[string]checkout
	Config     []gitconfig.Setting
	Shallow    []string // the commits whose parents are left out
	Alternates []string // the object directories that it borrows from
	Objects    []objectFile
}

func newRepository(dir string) *repository {
	return &repository{Dir: dir, Refs: map[string]string{}, Checkouts: map[string]checkout{}}
}

// A checkout is the main work tree or a linked one. Its key in Checkouts is its directory within the git
// directory.
type checkout struct {
	Head     string // a ref's value
	Pointer  string // where the .git file of a linked worktree is
	HasIndex bool
}

// An objectFile is a loose object, a pack, or a file that goes with a pack.
type objectFile struct {
	Name  string // relative to the objects directory
	Inode uint64
	Size  int64

	path     string // where it is now
	modified int64
}

func (r *repository) usesSHA256() bool { return gitdir.HashSize(r.Config) == sha256.Size }

func (r *repository) usesReftable() bool {
	storage, _ := gitconfig.Last(r.Config, "extensions.refstorage")
	return storage == "reftable"
}

// resolve returns the object that a ref's value leads to, or "".
func (r *repository) resolve(value string) string {
	if name, ok := strings.CutPrefix(value, gitdir.Symbolic); ok {
		value = r.Refs[name]
	}
	if !gitdir.IsID(value) {
		return ""
	}
	return value
}

// tips returns the objects that the stash, the detached HEADs and the chosen refs name.
func (r *repository) tips(chosen func(ref string) bool) map[string]bool {
	ids := map[string]bool{}
	for name, value := range r.Refs {
		if gitdir.IsID(value) && chosen(name) {
			ids[value] = true
		}
	}
	for _, e := range r.Stash {
		ids[e.ID] = true
	}
	for _, c := range r.Checkouts {
		if gitdir.IsID(c.Head) {
			ids[c.Head] = true
		}
	}
	return ids
}

func anyRef(string) bool { return true }

// isUserRef reports whether a ref holds the user's own work. Remote-tracking branches and the refs of tools
// do not.
func isUserRef(ref string) bool {
	return slices.ContainsFunc([]string{"refs/heads/", "refs/tags/", "refs/notes/", savedRefs}, func(prefix string) bool {
		return strings.HasPrefix(ref, prefix)
	})
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
