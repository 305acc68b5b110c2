//go:build linux

package protect

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/privatecopy"
)

// This file has what a Guard does differently for Scope.Nested.

// isMountPoint reports whether a file is empty and read-only. bubblewrap makes such a file for the length of a
// command when Claude Code's own sandbox closes a name that does not exist. One that outlasts the run is judged
// like any other, since it could break a tool on the host.
func (g *Guard) isMountPoint(e changeset.Entry) bool {
	return g.Nested && e == changeset.Version{Type: changeset.File, Mode: 0o444}.Entry()
}

// removesMountPoint reports whether a change to a private copy deletes a mount point that is not the user's. A
// directory can get its copy while an inner sandbox has some in it.
func (g *Guard) removesMountPoint(p changeset.Place, host, own changeset.Version) bool {
	return own.Type == "" && g.isMountPoint(host.Entry()) && g.files[p].Type == "" && !g.isMounted(p)
}

// An anchor is a file or directory that had a mount on it when the sandbox started.
//
// The kernel locks that mount in every nested namespace, but drops it when the host replaces the file. A process
// that has kept an older namespace can take the next mount off, and write to the new file. It still can't
// replace that, because a second mount is out of its reach. So each replacement is the host's, and any other
// change after the first one is judged.
type anchor struct {
	// Until is the ctime up to which the latest replacement lasted. It is 0 before the first.
	Until int64 `json:"until"`

	identity identity
	isRecent bool // the Guard has not yet looked at all of the latest replacement
	isFinal  bool // the Guard has undone a change, which lifts the mounts at a time that the sandbox can choose
}

// An identity tells a file from a later one with the same inode number.
type identity struct {
	inode uint64
	born  unix.StatxTimestamp
}

func identityOf(path string) identity {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME|unix.STATX_INO, &stat) // a missing file has zeros
	return identity{stat.Ino, stat.Btime}
}

// addAnchors notes the mounts that the sandbox starts with. It leaves out hidden files, whose content must not
// be kept, and the policy, which is not trusted once it has changed.
func (g *Guard) addAnchors() {
	if !g.Nested || g.SecretsOnly {
		return
	}
	paths := slices.Clone(g.Mounted)
	for p := range g.covers {
		paths = append(paths, g.abs(p))
	}
	g.Anchors = map[string]*anchor{}
	for _, path := range paths {
		if p, ok := g.place(path); ok && !fspath.WithinAny(path, g.Hidden) && g.kindOf(p, "", false) != policyFile {
			g.Anchors[path] = &anchor{identity: identityOf(path)}
		}
	}
}

// checkAnchors notices what the host has replaced, and has it judged.
func (g *Guard) checkAnchors() {
	if g.phase >= recovering {
		return
	}
	for path, a := range g.Anchors {
		p, _ := g.place(path)
		// Once the file has stayed away or lost its cover, the sandbox can make the next one.
		if a.identity == (identity{}) && !a.isRecent || g.covers[p] == nil && !g.isMounted(p) {
			a.isFinal, a.isRecent = true, false
		}
		if now := identityOf(path); now != a.identity && !a.isFinal {
			// An editor may write the content just after it has made the file.
			a.identity, a.Until, a.isRecent = now, time.Now().Add(privatecopy.QuietTime).UnixNano(), true
			// Sweeps have passed over a read-only file so far. What fails here is tried again by End.
			if parent := g.dirs[p.Parent()]; parent != nil {
				_ = g.sweep(visit{walkDir: parent.walkDir})
			}
			if d := g.dirs[p]; d != nil {
				_ = g.sweep(visit{walkDir: d.walkDir, deep: true})
			}
		}
	}
}

// ageAnchors is called after a pass that began at the given time.
func (g *Guard) ageAnchors(began time.Time) {
	for _, a := range g.Anchors {
		g.unsaved = g.unsaved || a.isRecent
		a.isRecent = a.isRecent && began.UnixNano() <= a.Until
	}
}

// replacement returns the anchor that a place is in, if the host has replaced it.
func (g *Guard) replacement(p changeset.Place) *anchor {
	if len(g.Anchors) == 0 || g.isMasked(p) || fspath.WithinAny(g.abs(p), g.Hidden) {
		return nil
	}
	for ; p.Path != "."; p = p.Parent() {
		if a := g.Anchors[g.abs(p)]; a != nil && a.Until != 0 {
			return a
		}
	}
	return nil
}

// includes reports whether a name's state is part of the latest replacement. The ctime alone does not tell,
// because an older file keeps it when its directory is moved in.
func (a *anchor) includes(now fileState) bool {
	return now.Type == "" || a.isRecent && now.Changed <= a.Until
}

// isSealed reports whether a place is still under the read-only mount that the sandbox started with.
func (g *Guard) isSealed(p changeset.Place) bool { return g.isMounted(p) && g.replacement(p) == nil }
