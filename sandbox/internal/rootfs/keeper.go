//go:build linux

package rootfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// The command can't enter privateDir, whose mode is 0. Init uses descriptors that it opened earlier.
const (
	privateDir = OwnDir + "/.init"
	emptyFile  = privateDir + "/empty"
	emptyDir   = privateDir + "/empty.d"
	pinDir     = privateDir + "/pins"
)

type coverKind uint8

const (
	hide    coverKind = iota // mount an empty file or directory over the path
	protect                  // mount the path over itself, read-only
	replace                  // mount Source over the path; this is a convenience, so a failure is ignored
	pin                      // mount nothing, but keep the parent directories from being renamed
)

// A Cover is a mount over one path within a directory that comes from the host.
type Cover struct {
	Kind   coverKind
	Root   string // the mount that Path is in
	Path   string
	Source string
}

// A Keeper mounts covers and shadows, and keeps them mounted. The kernel drops a mount when the
// host replaces the file under it, so the Keeper watches the directories with inotify and mounts again.
type Keeper struct {
	// Lost receives an error if a mount can't be restored.
	Lost    chan error
	covers  []Cover
	handles map[string]int // descriptors for roots and sources, whose parents the command could rename
	inotify int
	stage   int // a directory out of the command's reach, in which a share gets its covers
	// nested pins the parents of every cover and shadow. A process with mounts of its own could otherwise move
	// one into a second view of an empty directory, where nothing would be covered.
	nested bool

	mu      sync.Mutex
	shadows []Shadow
	copy    *copyRecord     // nil unless a result of Copy is in use
	names   map[string]bool // each path component of a cover or shadow
	pinned  map[int]bool    // by watch descriptor, which is one for each directory
	needed  map[int]bool    // those that the latest coverAll has asked for

	following bool // nested namespaces may exist
}

func newKeeper(covers []Cover, shadowRoots []string) (*Keeper, error) {
	k := &Keeper{Lost: make(chan error, 1), covers: covers, handles: map[string]int{}, names: map[string]bool{}, pinned: map[int]bool{}, needed: map[int]bool{}}
	paths := []string{emptyFile, emptyDir, pinDir}
	if shadowRoots != nil {
		paths = append(append(paths, shadowDir), shadowRoots...)
	}
	for _, c := range covers {
		paths = append(paths, c.Root, c.Source)
		for name := range strings.SplitSeq(c.Path[len(c.Root):], "/") {
			k.names[name] = true
		}
	}
	var err error
	for _, path := range paths {
		if _, open := k.handles[path]; open || path == "" {
			continue
		}
		if k.handles[path], err = openPath(unix.AT_FDCWD, path); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	k.stage = k.handles[pinDir]
	k.inotify, err = unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil && slices.ContainsFunc(covers, func(c Cover) bool { return c.Kind != replace }) {
		return nil, fmt.Errorf("watch hidden and protected files (raise fs.inotify.max_user_instances): %w", err)
	}
	return k, os.Chmod(privateDir, 0)
}

// coverAll mounts whatever is missing. Shadows come first, because a hidden file may be within one.
func (k *Keeper) coverAll() error {
	clear(k.needed)
	for _, s := range k.shadows {
		if err := retry(func() error { return k.shadow(s) }); err != nil {
			return fmt.Errorf("cover %s: %w", filepath.Join(s.Root, s.Path), err)
		}
	}
	// Covers share most of their parents. One that the host replaces meanwhile causes an event, and so another pass.
	done := map[coverParent]bool{}
	for _, c := range k.covers {
		if err := retry(func() error { return k.cover(c, done) }); err != nil && c.Kind != replace {
			return fmt.Errorf("cover %s: %w", c.Path, err)
		}
	}
	return nil
}

// retry repeats a mount that failed because the host had just deleted or replaced the file.
func retry(mount func() error) error {
	err := mount()
	for try := 0; try < 32 && errors.Is(err, unix.ENOENT); try++ {
		err = mount()
	}
	if errors.Is(err, errAbsent) {
		return nil
	}
	return err
}

// errAbsent says that there is nothing to cover yet. An inotify event will say when there is.
var errAbsent = errors.New("absent")

// open opens rel below root. It returns errAbsent if the path does not lead to a file of the wanted kind.
func (k *Keeper) open(root, rel string, wantDir bool) (int, error) {
	dir, mounted := k.handles[root]
	if !mounted {
		return -1, errAbsent // It is a share that AddShare has yet to mount.
	}
	fd, err := openPath(dir, rel)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return -1, errAbsent
	} else if err != nil {
		return -1, err
	}
	if fileType, _, _ := inspect(fd); wantDir && fileType != unix.S_IFDIR {
		unix.Close(fd)
		return -1, errAbsent
	}
	return fd, nil
}

// A coverParent is a directory on the way to a cover, with all that pinDirectory reads of that cover.
type coverParent struct {
	kind      coverKind
	root, dir string
}

// cover mounts c, and pins those of its parents that are not yet in done.
func (k *Keeper) cover(c Cover, done map[coverParent]bool) error {
	if c.Path == c.Root {
		return unix.MountSetattr(k.handles[c.Root], "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: readOnly})
	}
	rel, _ := filepath.Rel(c.Root, c.Path)
	dir := "."
	for name := range strings.SplitSeq(rel, "/") {
		if parent := (coverParent{c.Kind, c.Root, dir}); !done[parent] {
			if err := k.pinDirectory(c, dir); err != nil {
				return err
			}
			done[parent] = true
		}
		dir = filepath.Join(dir, name)
	}
	if c.Kind == pin {
		return nil
	}
	target, err := k.open(c.Root, rel, false)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	fileType, mounted, err := inspect(target)
	if err != nil {
		return err
	}
	source := target
	switch {
	case c.Kind == replace:
		source = k.handles[c.Source]
	case c.Kind == hide && fileType == unix.S_IFDIR:
		source = k.handles[emptyDir]
	case c.Kind == hide:
		source = k.handles[emptyFile]
	}
	// A mount there may be the host's own, as a container's /etc/hosts is.
	if mounted && sameFile(source, target) && isReadOnly(target) {
		return nil
	}
	k.revokeCopyFor(c)
	defer k.follow(source, target, c.Path, readOnly)
	return bindOver(source, target, readOnly)
}

// pinDirectory watches one of a cover's parent directories, and keeps the command from renaming
// it. After a rename, the next run would not find the file to cover.
func (k *Keeper) pinDirectory(c Cover, rel string) error {
	dir, err := k.open(c.Root, rel, true)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	watch, err := k.watch(dir)
	if c.Kind == replace && (!k.nested || isReadOnly(dir)) {
		return nil
	} else if err != nil {
		return err
	}
	if k.needed[watch] = true; rel == "." || k.pinned[watch] {
		return nil
	}
	// The kernel refuses to rename a directory that is a mount point, even if the mount is on a
	// second view of it. So mount over a view that the command can't reach. A mount on the real
	// directory would make rename and link fail between it and the rest of the tree.
	view, err := openOrCreate(k.handles[pinDir], strconv.Itoa(watch), true)
	if err != nil {
		return err
	}
	defer unix.Close(view)
	err = errors.Join(bindOver(dir, view, readOnly), bindOver(k.handles[emptyDir], view, readOnly))
	k.pinned[watch] = err == nil
	return err
}

func (k *Keeper) watch(dir int) (int, error) {
	wd, err := unix.InotifyAddWatch(k.inotify, fmt.Sprintf("/proc/self/fd/%d", dir), unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_ONLYDIR)
	return wd, os.NewSyscallError("inotify_add_watch", err)
}

func sameFile(a, b int) bool {
	var x, y unix.Stat_t
	return unix.Fstat(a, &x) == nil && unix.Fstat(b, &y) == nil && x.Dev == y.Dev && x.Ino == y.Ino
}

func isReadOnly(fd int) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(fd, &stat) == nil && stat.Flags&unix.ST_RDONLY != 0
}

// keep restores mounts after each inotify event, and returns only when it can't.
func (k *Keeper) keep() error {
	buf := make([]byte, 16<<10)
	for {
		n, err := unix.Read(k.inotify, buf)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return os.NewSyscallError("read inotify", err)
		}
		if err := k.restore(buf[:n]); err != nil {
			return err
		}
	}
}

// restore mounts everything again if the events could mean that a mount was dropped. A shadow that
// an event names is mounted first, because until then the command can change the host's file.
func (k *Keeper) restore(events []byte) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	concerned := map[string]bool{}
	for len(events) >= unix.SizeofInotifyEvent {
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
		// An overflow of the queue has no name.
		if name := string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")); name == "" || k.names[name] {
			concerned[name] = true
		}
		events = events[end:]
	}
	if len(concerned) == 0 {
		return nil
	}
	for _, s := range k.shadows {
		if concerned[filepath.Base(s.Path)] {
			_ = k.shadow(s) // coverAll tries again
		}
	}
	return k.coverAll()
}
