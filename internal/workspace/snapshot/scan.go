package snapshot

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/platform"
)

// These bound the work that a sandbox can cause by filling the git directory.
const (
	maxEntries   = 500_000   // files and directories in one scan
	maxScanBytes = 256 << 20 // of refs, reflogs and settings in one scan
	maxSmallFile = 4 << 10
	maxConfig    = 1 << 20
	maxPath      = 2 << 10
)

// maxStampedRefs is how many loose refs are stamped individually. git replaces a ref by renaming, which
// changes its directory's stamp, so these only catch a ref that is edited by hand.
const maxStampedRefs = 32

// A scanner reads git directories. It skips whatever git could not use either, and remembers the first error
// of any other kind.
type scanner struct {
	// withObjects makes it list the object files too.
	withObjects bool

	found snapshot
	// stamps will differ whenever a new scan would find different refs. Each is taken before its file is
	// read.
	stamps stamps
	err    error

	entries, looseRefs int
	bytes              int64
}

// scanAll reads the repository at an absolute path, if there is one, and those of its submodules.
func (s *scanner) scanAll(gitDir string) {
	if d, err := openDir(gitDir, false); s.ok(err) {
		defer d.close()
		s.search(d)
	}
}

// scanOne reads whatever is left of one repository.
func (s *scanner) scanOne(gitDir string) *repository {
	d, err := openDir(gitDir, false)
	if !s.ok(err) {
		return newRepository(gitDir)
	}
	defer d.close()
	return s.readRepository(d)
}

func (s *scanner) ok(err error) bool {
	if s.err == nil && !isAbsent(err) {
		s.err = err
	}
	return err == nil
}

func (s *scanner) stamp(d dir, names ...string) {
	for _, name := range names {
		stamp, _ := platform.StampOfLink(d.path(name))
		s.stamps = append(s.stamps, pathStamp{d.path(name), stamp})
	}
}

func (s *scanner) read(d dir, name string, limit int64) string {
	data, err := d.read(name, min(limit, maxScanBytes-s.bytes))
	if limit > maxSmallFile || !errors.Is(err, errTooLarge) {
		s.ok(err)
	}
	s.bytes += int64(len(data))
	return string(data)
}

// each calls visit for the entries of a directory below d.
func (s *scanner) each(d dir, name string, visit func(parent dir, entry fs.DirEntry)) {
	sub, err := d.sub(name, false)
	if !s.ok(err) {
		return
	}
	defer sub.close()
	f, err := sub.root.Open(".")
	if !s.ok(err) {
		return
	}
	defer f.Close()
	for len(sub.path(".")) < maxPath {
		entries, err := f.ReadDir(1024)
		if s.entries += len(entries); s.entries > maxEntries {
			err = d.failure(name, errTooLarge)
		}
		if errors.Is(err, io.EOF) || !s.ok(err) {
			return
		}
		for _, entry := range entries {
			visit(sub, entry)
		}
	}
}

// search reads d if it is a repository, and then looks for submodules.
func (s *scanner) search(d dir) {
	s.stamp(d, "HEAD")
	if _, err := d.root.Lstat("HEAD"); !s.ok(err) {
		return
	}
	r := s.readRepository(d)
	s.found = append(s.found, r)
	for _, key := range sortedKeys(r.Checkouts) {
		s.searchModules(d, path.Join(key, "modules"))
	}
}

// searchModules descends until it finds repositories, since a submodule's name may have slashes.
func (s *scanner) searchModules(d dir, name string) {
	s.stamp(d, name)
	s.each(d, name, func(parent dir, entry fs.DirEntry) {
		sub, err := parent.sub(entry.Name(), false)
		if !s.ok(err) {
			return
		}
		defer sub.close()
		before := len(s.found)
		if s.search(sub); len(s.found) == before {
			s.searchModules(sub, ".")
		}
	})
}

// readRepository reads the refs before it lists the objects. git writes them in the
// opposite order, so the list covers the refs even if a commit is made meanwhile.
func (s *scanner) readRepository(d dir) *repository {
	s.stamp(d, "config", "shallow", "worktrees", "objects", "objects/pack", "objects/info/alternates")
	r := newRepository(d.path("."))
	r.Config, _ = gitconfig.Parse("config", []byte(s.read(d, "config", maxConfig)))
	r.Shallow = slices.DeleteFunc(strings.Fields(s.read(d, "shallow", maxScanBytes)), func(id string) bool { return !gitdir.IsID(id) })
	for line := range strings.Lines(s.read(d, "objects/info/alternates", maxSmallFile)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			r.Alternates = append(r.Alternates, absolute(d.path("objects"), line))
		}
	}

	_, err := d.root.Lstat("reftable")
	reftable := r.usesReftable() || r.Config == nil && err == nil
	if reftable {
		stack := s.readReftable(d)
		r.Refs, r.Stash = stack.refs, stack.stash()
	} else {
		s.readRefFiles(d, r)
	}
	// The stash has a ref even when its reflog has expired.
	if top := r.Refs[stashRef]; !gitdir.IsID(top) {
		r.Stash = nil
	} else if len(r.Stash) == 0 || r.Stash[len(r.Stash)-1].ID != top {
		r.Stash = append(r.Stash, gitdir.StashEntry{ID: top, Author: "git stash <git@stash> 1 +0000", Message: "stash"})
	}
	maps.DeleteFunc(r.Refs, func(name, value string) bool {
		return name == stashRef || !gitdir.IsRefName(name) || !gitdir.IsRefValue(value)
	})

	r.Checkouts[mainCheckout] = s.readCheckout(d, reftable)
	s.each(d, "worktrees", func(parent dir, entry fs.DirEntry) {
		if sub, err := parent.sub(entry.Name(), false); s.ok(err) {
			defer sub.close()
			c := s.readCheckout(sub, reftable)
			s.stamp(sub, "gitdir")
			c.Pointer = strings.TrimSpace(s.read(sub, "gitdir", maxSmallFile))
			r.Checkouts["worktrees/"+entry.Name()] = c
		}
	})
	if s.withObjects {
		r.Objects = s.listObjects(d, "objects")
	}
	return r
}

func absolute(base, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(base, name)
}

func (s *scanner) readCheckout(d dir, reftable bool) (c checkout) {
	s.stamp(d, "HEAD")
	head := strings.TrimSpace(s.read(d, "HEAD", maxSmallFile))
	if reftable && head != "" {
		head = s.readReftable(d).refs["HEAD"]
	}
	if gitdir.IsRefValue(head) {
		c.Head = head
	}
	_, err := d.root.Lstat("index")
	c.HasIndex = err == nil
	return c
}

// readRefFiles reads the loose refs first, since git packs a ref before it deletes the loose one.
func (s *scanner) readRefFiles(d dir, r *repository) {
	s.readLooseRefs(d, "refs", r.Refs)
	s.stamp(d, "packed-refs", "logs/"+stashRef)
	for name, id := range gitdir.ParsePackedRefs(s.read(d, "packed-refs", maxScanBytes)) {
		r.Refs[name] = cmp.Or(r.Refs[name], id)
	}
	r.Stash = gitdir.ParseStash(s.read(d, "logs/"+stashRef, maxScanBytes))
}

// readLooseRefs reads the refs that begin with prefix, whose last part is a directory in d.
func (s *scanner) readLooseRefs(d dir, prefix string, refs map[string]string) {
	s.stamp(d, path.Base(prefix))
	s.each(d, path.Base(prefix), func(parent dir, entry fs.DirEntry) {
		name := prefix + "/" + entry.Name()
		if entry.IsDir() {
			s.readLooseRefs(parent, name, refs)
			return
		}
		if isUserRef(name) && s.looseRefs < maxStampedRefs {
			s.looseRefs++
			s.stamp(parent, entry.Name())
		}
		// An empty or damaged file hides the packed ref from git too.
		refs[name] = cmp.Or(strings.TrimSpace(s.read(parent, entry.Name(), maxSmallFile)), "damaged")
	})
}

// listObjects lists the loose objects first, since git packs an object before it deletes the loose one.
func (s *scanner) listObjects(d dir, objects string) (files []objectFile) {
	list := func(parent dir, name string, wanted func(string) bool) {
		s.each(parent, name, func(parent dir, entry fs.DirEntry) {
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && wanted(entry.Name()) {
				files = append(files, objectFile{
					Name: path.Base(name) + "/" + entry.Name(), Inode: inodeOf(info), Size: info.Size(),
					path: parent.path(entry.Name()), modified: info.ModTime().UnixNano(),
				})
			}
		})
	}
	s.each(d, objects, func(parent dir, fanOut fs.DirEntry) {
		if len(fanOut.Name()) == 2 {
			list(parent, fanOut.Name(), func(name string) bool { return gitdir.IsID(fanOut.Name() + name) })
		}
	})
	list(d, path.Join(objects, "pack"), isPackFile)
	return files
}

// isPackFile reports whether a file in objects/pack is needed. Those that only make git faster, such as
// bitmaps, are not.
func isPackFile(name string) bool {
	stem, extension, _ := strings.Cut(name, ".")
	kind, id, _ := strings.Cut(stem, "-")
	return (kind == "pack" || kind == "loose") && gitdir.IsID(id) && slices.Contains([]string{"pack", "idx", "promisor", "mtimes"}, extension)
}

// stamps tell whether a repository has changed, without reading it.
type stamps []pathStamp

type pathStamp struct {
	Path  string
	Stamp platform.Stamp // zero for a missing file
}

func (all stamps) areCurrent() bool {
	return !slices.ContainsFunc(all, func(s pathStamp) bool {
		now, _ := platform.StampOfLink(s.Path)
		return now != s.Stamp
	})
}

// areRacy reports whether a file had changed so shortly before a scan began that
// a second change could get the same time. Some file systems count whole seconds.
func (all stamps) areRacy(began time.Time) bool {
	return slices.ContainsFunc(all, func(s pathStamp) bool {
		tick := 10 * time.Millisecond
		if s.Stamp.Changed%int64(time.Second) == 0 {
			tick = 2 * time.Second
		}
		return s.Stamp.Changed > began.Add(-tick).UnixNano()
	})
}
