// Package commits handles the changes that a run with --review made to the workspace's git repository. It
// lists the run's commits, and merges them with whatever the host has done in the meantime.
//
// It compares three states of the repository. The base is what [Begin] recorded when the run started. The
// host's state is "ours". The run's state, "theirs", is the base with the held changes on top.
//
// A sandbox may have written the repository's settings and hooks. So git only ever runs in an
// empty repository that borrows the objects, and this package reads and writes the refs itself.
package commits

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/changeset"
)

// These are the names of this package's files in a set's directory.
const (
	baseRefs  = "base-refs"
	baseIndex = "base-index"
	emptyRepo = "empty.git"
)

// A Host is what the package needs to know about the machine.
type Host struct {
	gitdir.Repository
	Git string // a git that no sandbox has planted, or empty
	// Name and Email are the user's, for a merge commit.
	Name, Email string
}

// A Repo is the workspace's repository, together with a set's changes to it.
type Repo struct {
	set  *changeset.Set
	host Host
	// dir has the checkout's HEAD and index, and common the objects and refs.
	dir, common changeset.Place
	// hasBase is false if the set has no record of the base. The host's current state is used instead.
	hasBase   bool
	base, run state
}

// locate returns nil for a repository that is outside the set's roots, or keeps its refs in a reftable.
func locate(set *changeset.Set, host Host) *Repo {
	dir, hasDir := set.Locate(host.Dir)
	common, hasCommon := set.Locate(host.Common)
	r := &Repo{set: set, host: host, dir: dir, common: common}
	if !hasDir || !hasCommon || set.Origin != changeset.Review || r.onHost(r.place("reftable")) {
		return nil
	}
	return r
}

// Open returns the repository as a set changes it. It returns nil if the set has no change to the repository
// that this package can read. A nil Repo is usable, and treats git's files like any others.
func Open(set *changeset.Set, host Host) *Repo {
	r := locate(set, host)
	if r == nil || !r.touches(func(string) bool { return true }) {
		return nil
	}
	if head, ok := set.Find(r.place("HEAD")); ok && head.New.Type != changeset.File {
		return nil // the run removed the repository
	}
	data, err := os.ReadFile(filepath.Join(set.Dir(), baseRefs))
	if r.hasBase = err == nil; r.hasBase {
		r.base = decodeState(data)
	} else if r.base, err = r.readHost(); err != nil {
		return nil
	}
	r.run = r.withChanges(r.base)
	return r
}

// place returns where git keeps a file, such as HEAD or refs/heads/main.
func (r *Repo) place(name string) changeset.Place {
	dir := r.common
	if first, _, _ := strings.Cut(name, "/"); name == "HEAD" || name == "logs/HEAD" || name == "index" || isScratch(name) || slices.Contains(operations, first) {
		dir = r.dir
	}
	return changeset.Place{Root: dir.Root, Path: changeset.Path(path.Join(string(dir.Path), name))}
}

// name is the inverse of place.
func (r *Repo) name(p changeset.Place) (string, bool) {
	for _, dir := range []changeset.Place{r.dir, r.common} {
		if name, ok := strings.CutPrefix("./"+string(p.Path), "./"+strings.TrimPrefix(string(dir.Path)+"/", "./")); ok && r.place(name) == p {
			return name, true
		}
	}
	return "", false
}

// touches reports whether the set changes a file of the repository whose name passes a test.
func (r *Repo) touches(test func(name string) bool) bool {
	return slices.ContainsFunc(r.set.Changes, func(c changeset.Change) bool {
		name, ok := r.name(c.Place)
		return ok && test(name)
	})
}

func (r *Repo) onHost(p changeset.Place) bool {
	_, err := r.set.Host(p.Root).Lstat(string(p.Path))
	return err == nil
}

// Begin records the base of a new set, which may have inherited the changes of parent.
//
// It also gives the run its own copy of HEAD, the branch and the index. Otherwise the run could see a later
// commit of the host's together with an older index, and its next commit would revert the host's.
func Begin(set, parent *changeset.Set, repo gitdir.Repository) error {
	r := locate(set, Host{Repository: repo})
	if r == nil {
		return nil
	}
	// This is made now, as the run may fill the disk.
	if err := r.makeEmptyRepo(); err != nil {
		return err
	}
	base, err := r.readHost()
	if err != nil || base["HEAD"] == "" {
		return nil //nolint:nilerr // with no base, git's files are compared like any others
	}
	seen, index := base, set.Abs(r.place("index"))
	if r.touches(func(name string) bool { return name == "index" || isState(name) }) {
		// The run goes on from its parent's commits, so it has the same base.
		earlier := Open(parent, r.host)
		if earlier == nil || !earlier.hasBase {
			return nil
		}
		base, seen, index = earlier.base, earlier.run, filepath.Join(parent.Dir(), baseIndex)
	}
	if err := r.pinIndex(index); err != nil {
		return err
	}
	refs := seen.refs()
	for _, name := range []string{"HEAD", refs.branch()} {
		if refs[name] != "" {
			err = errors.Join(err, set.Pin(r.place(name), strings.NewReader(refs[name]+"\n"), time.Now()))
		}
	}
	return errors.Join(err, os.WriteFile(filepath.Join(set.Dir(), baseRefs), base.encode(), 0o600))
}

// pinIndex gives the run its own copy of the index. The copy keeps the modification time, from which git
// decides whether to trust the file times in the index.
func (r *Repo) pinIndex(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil
	} else if err != nil {
		return err
	}
	data, err := textfile.Read(path, gitdir.MaxIndexSize)
	if err != nil {
		return err
	}
	kept := filepath.Join(r.set.Dir(), baseIndex)
	return errors.Join(os.WriteFile(kept, data, 0o600), os.Chtimes(kept, info.ModTime(), info.ModTime()),
		r.set.Pin(r.place("index"), bytes.NewReader(data), info.ModTime()))
}
