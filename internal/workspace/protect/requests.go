//go:build linux

package protect

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/privatecopy"
)

// This file handles requests from the git and rm shims in the sandbox. The paths in them are untrusted.

// uncoveredFor is how long a program has to delete a directory before its files are covered again.
const uncoveredFor = 30 * time.Second

// runOnWatcher runs a request on the goroutine that owns the Guard's state.
func (g *Guard) runOnWatcher(request func() error) error {
	result := make(chan error, 1)
	select {
	case g.requests <- func() { result <- request() }:
		return <-result
	case <-g.done:
		return errors.New("the run has ended")
	}
}

// Remove deletes a covered file for git in the sandbox, which can't delete a mount point. It does so only if
// the checked-out commit is known to lack the file. It is safe for concurrent use.
func (g *Guard) Remove(path string) error {
	return g.runOnWatcher(func() error { return g.remove(path) })
}

func (g *Guard) remove(path string) error {
	g.checkCovers()
	p, _ := g.place(path)
	c := g.covers[p]
	if c == nil || c.Kind != privatecopy.File {
		return errors.New("it is read-only inside the sandbox")
	}
	now, err := g.read(p)
	if err != nil {
		return err
	} else if !g.isCheckedOut(p, now.Version, changeset.Version{}) {
		return g.holdRemoval(now)
	}
	// The cover goes first, or the sandbox's next file of that name would be mistaken for the host's.
	if g.dropCover(c); g.mount() != nil {
		return errors.New("the sandbox has ended")
	}
	return os.NewSyscallError("unlink", unix.Unlinkat(c.dir, p.Base(), 0))
}

// holdRemoval holds the deletion of a tracked file, so that postern apply can finish a git rm. An untracked
// file is not git's to delete.
func (g *Guard) holdRemoval(now fileState) error {
	if g.isTracked(now.Place) {
		if set, err := changeset.Rolling(g.State, g.Run, g.Roots); err == nil {
			defer set.Close()
			if errors.Join(set.Put(changeset.Change{Place: now.Place, Old: now.Entry(), Seen: true}, nil), set.Save()) == nil {
				return errors.New("it is protected, so its removal is held until postern apply")
			}
		}
	}
	return errors.New("it is protected, and can be deleted only outside the sandbox")
}

// Uncover removes the covers below a directory that the sandbox is about to delete, because a mount point
// would stop the deletion halfway. Their files are watched instead. Covers that matter to the whole workspace
// stay. It is safe for concurrent use.
func (g *Guard) Uncover(dir string) error {
	return g.runOnWatcher(func() error { return g.uncover(dir) })
}

func (g *Guard) uncover(dir string) error {
	top, ok := g.place(dir)
	if !ok || top.Path == "." || top.Path == ".git" {
		return nil
	}
	for _, c := range g.sortedCovers() {
		path := g.abs(c.Place)
		_, tail := inWorkTree(string(c.Path), true)
		if c.Place == top || !fspath.Within(path, dir) || len(tail) == len(c.Path) ||
			slices.ContainsFunc(slices.Concat(g.Mounted, g.maskedPaths()), func(m string) bool { return fspath.Within(m, path) }) ||
			slices.ContainsFunc(g.Named, func(n namedPlace) bool { return fspath.Within(g.abs(n.Place), path) && !g.hasCheckout(dir, path) }) {
			continue
		}
		// Record the host's latest changes first, or they would be mistaken for the sandbox's.
		g.acceptAll(c.Place)
		g.retireCover(c)
		g.candidates[c.Place] = time.Now().Add(uncoveredFor)
	}
	err := g.mount()
	for _, path := range g.maskedPaths() {
		if p, _ := g.place(path); fspath.Within(path, dir) {
			return fmt.Errorf("%s holds secrets, so it and its directory can be deleted only outside the sandbox; reveal in the policy lifts that", textfile.Printable(g.show(p)))
		}
	}
	return err
}

// hasCheckout reports whether path is in a checkout that is within dir.
func (g *Guard) hasCheckout(dir, path string) bool {
	p, _ := g.place(path)
	checkout, _, ok := g.checkoutAround(p)
	return ok && fspath.Within(g.abs(checkout), dir)
}
