package changeset

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// rollingMark is a file that marks the rolling set: the one set that collects a workspace's changes to
	// protected files across runs.
	rollingMark = "rolling"
	// runMark, followed by a run's ID, is a file that marks a set to which that run has added.
	runMark = "run-"
)

// A Version is a file's content, a link's target, or nothing.
type Version struct {
	Type Type        `json:"type,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`
	Data []byte      `json:"data,omitempty"`
}

// Entry returns how the version is described in a Change.
func (v Version) Entry() Entry {
	if v.Type == "" {
		return Entry{}
	}
	return Entry{v.Type, v.Mode, fmt.Sprintf("%x", sha256.Sum256(v.Data))}
}

// LockAll stops the rolling set from being created or renamed until unlock is called. It returns ErrBusy if
// it can't get the lock in time. unlock is never nil.
func LockAll(state string) (unlock func(), err error) {
	all := &Set{dir: filepath.Join(state, "held")}
	return all.Close, all.takeLock()
}

// Rolling opens or creates the rolling set, which has the newest held version of each protected file. The
// caller must Save it after a change, and Close it.
func Rolling(state, run string, roots []string) (s *Set, err error) {
	if err := os.MkdirAll(filepath.Join(state, "held"), 0o700); err != nil {
		return nil, err
	}
	unlock, err := LockAll(state)
	if err == nil {
		s, err = findRolling(state, run, roots)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	s.unlockAll = unlock
	return s, nil
}

func findRolling(state, run string, roots []string) (*Set, error) {
	names, err := List(state)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !name.has(rollingMark) {
			continue
		}
		switch s, err := name.Open(); {
		case errors.Is(err, ErrBusy), errors.Is(err, ErrNewerFormat):
			return nil, err
		case err == nil && slices.Equal(s.Roots, roots):
			s.adding = run
			return s, nil
		case err == nil:
			s.Close()
		}
		// It is damaged, or is for another git directory. It stays as an ordinary set.
		os.Remove(filepath.Join(name.dir, rollingMark))
	}
	s, err := New(state, run, Aside, roots)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(s.dir, rollingMark), nil, 0o600); err != nil {
		return nil, errors.Join(err, s.Remove())
	}
	return s, nil
}

func (n Name) has(mark string) bool {
	_, err := os.Lstat(filepath.Join(n.dir, mark))
	return err == nil
}

// hasRun reports whether a run whose id starts with prefix made the set or added to it.
func (n Name) hasRun(prefix string) bool {
	entries, _ := os.ReadDir(n.dir)
	return strings.HasPrefix(n.Run, prefix) || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), runMark+prefix) })
}

// At returns the change that is held for a place.
func (s *Set) At(p Place) (Change, bool) {
	if s.index == nil {
		s.index = make(map[Place]int, len(s.Changes))
		for i, c := range s.Changes {
			s.index[c.Place] = i
		}
	}
	i, ok := s.index[p]
	if !ok {
		return Change{}, false
	}
	return s.Changes[i], true
}

// unlist removes a change from the list. At must have built the index. The changes are out of order until
// Save.
func (s *Set) unlist(p Place) {
	i, last := s.index[p], len(s.Changes)-1
	s.Changes[i], s.index[s.Changes[last].Place] = s.Changes[last], i
	s.Changes = s.Changes[:last]
	delete(s.index, p)
}

// Put holds a change, whose content is a file's bytes or a link's target. So that no version is lost, any
// held change that it displaces moves to a set of its own, unless that change is Live.
func (s *Set) Put(c Change, content io.Reader) error {
	if had, ok := s.At(c.Place); ok && had.New == c.New {
		had.Old, had.Live = c.Old, had.Live && c.Live
		s.Changes[s.index[c.Place]] = had
		return nil
	}
	for _, o := range s.inTheWay(c) {
		if !o.Live && o.New.Type != "" {
			if err := s.keepEarlier(o); err != nil {
				return err
			}
		}
		s.unlist(o.Place)
	}
	if err := s.store(c, content); err != nil {
		return err
	}
	s.index[c.Place], s.Changes, s.grown = len(s.Changes), append(s.Changes, c), true
	return nil
}

// inTheWay returns the held changes that c would displace: the one at its place, a file where it needs a
// directory, and the files below a directory where it needs a file.
func (s *Set) inTheWay(c Change) (found []Change) {
	for p := c.Place; p.Path != "."; p = p.Parent() {
		if o, ok := s.At(p); ok && (p == c.Place || o.New.Type != "" && c.New.Type != "") {
			found = append(found, o)
		}
	}
	if info, err := os.Lstat(s.newPath(c.Place)); err != nil || !info.IsDir() || c.New.Type == "" {
		return found
	}
	for _, o := range s.Changes {
		if o.Root == c.Root && o.New.Type != "" && strings.HasPrefix(string(o.Path), string(c.Path)+"/") {
			found = append(found, o)
		}
	}
	return found
}

func (s *Set) store(c Change, content io.Reader) error {
	if c.New.Type == "" {
		return nil
	}
	// A change that is no longer held may have left a file where a directory is needed.
	for dir := c.Parent(); dir.Path != "."; dir = dir.Parent() {
		if info, err := os.Lstat(s.newPath(dir)); err == nil && !info.IsDir() {
			os.Remove(s.newPath(dir))
		}
	}
	path := s.newPath(c.Place)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(path)); err != nil {
		return err
	}
	if c.New.Type == File {
		return writeNew(os.OpenFile, path, content, 0o600)
	}
	target, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return os.Symlink(string(target), path)
}

func (s *Set) keepEarlier(c Change) error {
	content, err := s.OpenNew(c)
	if err != nil {
		return err
	}
	defer content.Close()
	earlier, err := New(s.state(), s.Run, Aside, s.Roots)
	if err != nil {
		return err
	}
	defer earlier.Close()
	return errors.Join(earlier.Put(c, content), earlier.Save())
}

// Drop stops holding a Live change that the sandbox has undone.
func (s *Set) Drop(p Place) {
	if c, _ := s.At(p); c.Live {
		s.unlist(p)
	}
}

// Save records what Put and Drop have done. A set that has grown becomes the latest, and an empty one is removed.
func (s *Set) Save() error {
	if len(s.Changes) == 0 {
		return s.Remove()
	}
	if s.grown && s.adding != "" {
		dir := filepath.Join(filepath.Dir(s.dir), time.Now().UTC().Format(stampLayout)+s.adding)
		if os.WriteFile(filepath.Join(s.dir, runMark+s.Run), nil, 0o600) == nil && os.Rename(s.dir, dir) == nil {
			s.dir, s.Run = dir, s.adding
		}
	}
	sortChanges(s.Changes)
	s.index = nil
	return s.save()
}

// KeepDate stops Save from making this the latest set.
func (s *Set) KeepDate() { s.adding = "" }

// Unseen reports whether a change may be the user's own work that diff has never shown.
func (s *Set) Unseen(c Change) bool { return s.Origin == Aside && !c.Live && !c.Seen }

// MarkSeen records that the user has been shown these changes.
func (s *Set) MarkSeen(changes []Change) error {
	if !slices.ContainsFunc(changes, s.Unseen) {
		return nil
	}
	shown := byPlace(changes)
	for i, c := range s.Changes {
		if _, ok := shown[c.Place]; ok {
			s.Changes[i].Seen = true
		}
	}
	return s.save()
}

func (s *Set) state() string { return filepath.Dir(filepath.Dir(s.dir)) }

// EarlierVersionsDir returns the directory of the replaced versions that the set's run saved, if there is
// one. Some sets of format 1 have it inside them; it is then moved out, so that it outlives the set.
func (s *Set) EarlierVersionsDir() (string, bool) {
	dir := filepath.Join(s.state(), "earlier-"+s.Run)
	_ = os.Rename(filepath.Join(s.dir, "earlier"), dir)
	_, err := os.Lstat(dir)
	return dir, err == nil
}
