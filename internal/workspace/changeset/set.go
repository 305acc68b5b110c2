// Package changeset holds changes that have not been applied to a workspace: all those of a run with
// --review, and those that package protect moved aside from protected files.
//
// A [Set] is a directory with a manifest and, for each root, a tree of the new files. A change counts as
// applied when the host's file equals the new one. Applying can therefore be repeated after a crash, and
// needs no record of its own.
package changeset

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/platform"
)

const (
	version      = 1
	manifestName = "set.json"
	stampLayout  = "20060102T150405.000000Z-"
)

// An Origin is why changes are held.
type Origin string

// These are the origins. Manifests store them, so their spelling is fixed.
const (
	Review Origin = "review"
	Aside  Origin = "protection"
)

// ErrBusy means that a run, or another command, has the set locked.
var ErrBusy = errors.New("its run is still going, or another command is at it")

// ErrNewerFormat means that a newer postern wrote the set.
var ErrNewerFormat = errors.New("their format needs a newer postern")

// A Set is the held changes of one run. It is locked until Close.
type Set struct {
	manifest
	dir   string
	lock  *os.File
	hosts []tree // for Roots, once opened
	// opened are the held files that Seal made readable, with their original modes. Close restores those
	// unless a manifest has recorded them.
	opened    []Change
	inherits  bool          // it began with another set's changes
	index     map[Place]int // of Changes, for the rolling set
	unlockAll func()
	adding    string // the run that has opened the rolling set
	grown     bool   // it has gained a change since it was opened
}

type manifest struct {
	V      int      `json:"v"`
	Run    string   `json:"run"`
	Origin Origin   `json:"origin"`
	Roots  []string `json:"roots"` // the workspace, and git directories outside it
	// Started is the file system's time in nanoseconds. A host's file with a later ctime has changed since.
	Started int64 `json:"started"`
	// Sealed means that Changes is complete. Until then it lists only the changes that the run began with.
	Sealed  bool     `json:"sealed"`
	Changes []Change `json:"changes"` // by root and path
}

// A Name identifies a set without opening it.
type Name struct {
	Run  string
	Time time.Time
	dir  string
}

// List returns the sets in a workspace's state directory, the oldest first.
func List(state string) ([]Name, error) {
	entries, err := os.ReadDir(filepath.Join(state, "held"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []Name
	for _, e := range entries {
		stamp, run, _ := strings.Cut(e.Name(), "-")
		n := Name{Run: run, dir: filepath.Join(state, "held", e.Name())}
		if n.Time, err = time.Parse(stampLayout, stamp+"-"); err == nil && n.has(manifestName) {
			names = append(names, n)
		}
	}
	return names, nil
}

// Find returns the set of the run whose ID starts with prefix, or the latest set if prefix is empty. If
// several fit, it prefers one that holds changes to the paths.
func Find(state, prefix string, paths ...string) (Name, error) {
	names, err := List(state)
	names = slices.DeleteFunc(names, func(n Name) bool { return prefix != "" && !n.hasRun(prefix) })
	switch {
	case err != nil:
		return Name{}, err
	case len(names) == 0 && prefix == "":
		return Name{}, errors.New("no changes are held for this workspace")
	case len(names) == 0:
		return Name{}, fmt.Errorf("no changes of a run %q are held for this workspace\n  to list them: postern diff --list", prefix)
	case prefix != "" && slices.ContainsFunc(names, func(n Name) bool { return !names[len(names)-1].hasRun(n.Run) && strings.HasPrefix(n.Run, prefix) }):
		return Name{}, fmt.Errorf("more than one run starts with %q", prefix)
	}
	for _, n := range slices.Backward(names) {
		if len(paths) > 0 && len(names) > 1 && n.holds(paths) {
			return n, nil
		}
	}
	return names[len(names)-1], nil
}

func (n Name) holds(paths []string) bool {
	s, err := n.Open()
	if err != nil {
		return false
	}
	defer s.Close()
	_, err = s.choose(paths)
	return err == nil
}

// Open locks a set, and seals it if its run was killed.
func (n Name) Open() (*Set, error) {
	s := &Set{dir: n.dir}
	err := s.takeLock()
	if err == nil {
		err = s.read()
	}
	if err == nil && !s.Sealed {
		err = s.Seal()
	} else if err == nil {
		s.dropGone()
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("the changes of run %s: %w", n.Run, err)
	}
	return s, nil
}

// AwaitsReview reports whether a set is that of a run under review that has ended. It does not wait for a lock.
func (n Name) AwaitsReview() bool {
	dir, err := os.Open(n.dir)
	if err != nil {
		return false
	}
	defer dir.Close()
	var m struct{ Origin Origin }
	text, _ := os.ReadFile(filepath.Join(n.dir, manifestName))
	return json.Unmarshal(text, &m) == nil && m.Origin == Review && platform.TryLock(dir) == nil
}

// Remove deletes a set, even one that can't be opened.
func (n Name) Remove() error {
	s := &Set{manifest: manifest{Run: n.Run}, dir: n.dir}
	if err := s.takeLock(); err != nil {
		s.Close()
		return fmt.Errorf("the changes of run %s: %w", n.Run, err)
	}
	return s.Remove()
}

// Sweep deletes the incomplete sets of runs that were killed while they created them.
func Sweep(state string) {
	entries, _ := os.ReadDir(filepath.Join(state, "held"))
	for _, e := range entries {
		n := Name{dir: filepath.Join(state, "held", e.Name())}
		_, err := os.Lstat(filepath.Join(n.dir, manifestName))
		if info, _ := e.Info(); errors.Is(err, fs.ErrNotExist) && info != nil && time.Since(info.ModTime()) > time.Hour {
			_ = n.Remove()
		}
	}
}

// errNotLinux is for a state directory that was copied from Linux to another system.
var errNotLinux = errors.New("changes that a run has held back can be read only on Linux")

func (s *Set) takeLock() (err error) {
	if runtime.GOOS != "linux" {
		return errNotLinux
	}
	if s.lock, err = os.Open(s.dir); err != nil {
		return err
	}
	// Wait a little, because postern diff and a run that moves a file aside each hold the lock briefly.
	for range 50 {
		if !errors.Is(platform.TryLock(s.lock), platform.ErrLocked) {
			return nil
		}
		time.Sleep(11 * time.Millisecond)
	}
	return ErrBusy
}

func (s *Set) read() error {
	text, err := os.ReadFile(filepath.Join(s.dir, manifestName))
	if err != nil {
		return err
	}
	err = json.Unmarshal(text, &s.manifest)
	if s.V > version {
		return ErrNewerFormat
	} else if err != nil || len(s.Roots) == 0 || slices.ContainsFunc(s.Changes, func(c Change) bool { return c.Root < 0 || c.Root >= len(s.Roots) }) {
		return fmt.Errorf("their record is damaged; the files are in %s", s.dir)
	}
	return s.openHosts()
}

func (s *Set) openHosts() error {
	for _, path := range s.Roots {
		root, err := openTree(path)
		if err != nil {
			return err
		}
		s.hosts = append(s.hosts, root)
	}
	return nil
}

// New makes an empty set, which no command finds before Begin or Save.
func New(state, run string, origin Origin, roots []string) (*Set, error) {
	s := &Set{manifest: manifest{V: version, Run: run, Origin: origin, Roots: roots, Sealed: origin == Aside}}
	s.dir = filepath.Join(state, "held", time.Now().UTC().Format(stampLayout)+run)
	if err := s.create(); err != nil {
		return nil, errors.Join(fmt.Errorf("can't hold changes: %w", err), s.Remove())
	}
	return s, nil
}

func (s *Set) create() error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if err := errors.Join(s.takeLock(), s.openHosts()); err != nil {
		return err
	}
	info, err := s.lock.Stat()
	if err != nil {
		return err
	}
	s.Started = ctime(info)
	for i, root := range s.Roots {
		info, err := os.Stat(root)
		if err != nil {
			return err
		}
		if err := errors.Join(os.MkdirAll(s.Work(i), 0o700), os.Mkdir(s.Upper(i), 0o700), os.Chmod(s.Upper(i), info.Mode())); err != nil {
			return err
		}
	}
	return nil
}

// Begin makes a new set visible to other commands. Call it just before the sandbox can write to the set.
func (s *Set) Begin() error {
	if s.inherits {
		// The inherited changes are synced, because the set that they came from may be removed next.
		return errors.Join(syncAll(s.lock), s.save())
	}
	// This write is not synced. That would slow every start, and the sandbox's files are not synced either.
	text, err := json.Marshal(s.manifest)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir, manifestName), text, 0o600)
}

func (s *Set) save() error {
	text, err := json.Marshal(s.manifest)
	if err != nil {
		return err
	}
	if err := atomicfile.WriteDurably(filepath.Join(s.dir, manifestName), text, 0o600); err != nil {
		return err
	}
	s.opened = nil
	for name := range s.goneMarks() {
		os.Remove(filepath.Join(s.dir, name))
	}
	return nil
}

// Dir is the set's directory. What a caller keeps there is removed with the set.
func (s *Set) Dir() string { return s.dir }

// Upper is the tree of new files for a root, which an overlay writes to.
func (s *Set) Upper(root int) string { return filepath.Join(s.dir, strconv.Itoa(root), "upper") }

// Work is the overlay's scratch directory.
func (s *Set) Work(root int) string { return filepath.Join(s.dir, strconv.Itoa(root), "work") }

// Remove deletes the set, and closes it.
func (s *Set) Remove() error {
	defer s.Close()
	s.EarlierVersionsDir() // moves those versions out
	if err := os.Remove(filepath.Join(s.dir, manifestName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fspath.RemoveAll(s.dir)
}

// Close unlocks the set. It may be called more than once.
func (s *Set) Close() {
	for _, root := range s.hosts {
		root.Close()
	}
	for _, c := range slices.Backward(s.opened) {
		_ = os.Chmod(s.newPath(c.Place), c.New.Mode)
	}
	s.opened = nil
	if s.lock.Close(); s.unlockAll != nil {
		s.unlockAll()
	}
}
