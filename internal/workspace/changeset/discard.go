package changeset

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// When the disk has no room for a new manifest, marker files record which changes are no longer held. Each is
// a hard link in the set's directory, so it needs neither a block nor an inode.
const (
	goneMark = "gone-"
	// These follow goneMark, and say whether the mark is for one place or for all below it too.
	onePlace, wholeTree = "at-", "below-"
)

// IsDiskFull reports whether a write failed for lack of space.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// Discard stops holding the changes. It removes the set once no change is pending.
func (s *Set) Discard(changes []Change) error {
	err := s.Release(changes)
	if err != nil || s.Origin != Review {
		return err
	}
	for _, c := range changes {
		if c.New.Type == File {
			os.Remove(s.newPath(c.Place)) // only to free the space
		}
	}
	return nil
}

// Release is Discard for changes that have been applied. It keeps their files, which RunVersionWins reads.
func (s *Set) Release(changes []Change) error {
	gone, all, v := byPlace(changes), byPlace(s.Changes), s.view()
	for _, c := range changes {
		// If the host keeps a file, the deletion of its directory is dropped too.
		for dir := c.Parent(); dir.Path != "." && all[dir].Old.Type == Dir && all[dir].New.Type != Dir; dir = dir.Parent() {
			if now, _ := v.entry(c.Place); now.Type != "" {
				gone[dir] = all[dir]
			}
		}
	}
	s.Changes = slices.DeleteFunc(s.Changes, func(c Change) bool { _, ok := gone[c.Place]; return ok })
	if len(s.StillPending(s.Changes)) == 0 {
		return s.Remove()
	}
	if err := s.save(); !IsDiskFull(err) {
		return err
	}
	return s.markGone(gone)
}

func markName(scope string, p Place) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d/%s", p.Root, p.Path))
	return fmt.Sprintf("%s%s%x", goneMark, scope, sum[:10])
}

// markGone makes as few marks as it can, since the directory may not be able to grow.
func (s *Set) markGone(gone map[Place]Change) error {
	occupied := map[Place]bool{}
	for _, c := range s.Changes {
		for p := c.Place; p.Path != "." && !occupied[p]; p = p.Parent() {
			occupied[p] = true
		}
	}
	marks := map[string]bool{}
	for p := range gone {
		if occupied[p] {
			marks[markName(onePlace, p)] = true
			continue
		}
		for p.Path != "." && p.Parent().Path != "." && !occupied[p.Parent()] {
			p = p.Parent()
		}
		marks[markName(wholeTree, p)] = true
	}
	for name := range marks {
		path := filepath.Join(s.dir, name)
		err := os.Link(filepath.Join(s.dir, manifestName), path)
		if IsDiskFull(err) {
			// The overlay's scratch directory is no longer needed, and tmpfs counts a link as an inode.
			_ = os.Remove(filepath.Join(s.Work(0), "work"))
			_ = os.Remove(s.Work(0))
			err = os.Link(filepath.Join(s.dir, manifestName), path)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func (s *Set) goneMarks() map[string]bool {
	marks := map[string]bool{}
	entries, _ := os.ReadDir(s.dir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), goneMark) {
			marks[e.Name()] = true
		}
	}
	return marks
}

// dropGone takes the marked changes out of Changes.
func (s *Set) dropGone() {
	marks := s.goneMarks()
	if len(marks) == 0 {
		return
	}
	s.Changes = slices.DeleteFunc(s.Changes, func(c Change) bool {
		for p := c.Place; p.Path != "."; p = p.Parent() {
			if marks[markName(wholeTree, p)] {
				return true
			}
		}
		return marks[markName(onePlace, c.Place)]
	})
}
