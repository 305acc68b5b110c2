//go:build linux

package protect

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/privatecopy"
)

// mayStay reports whether the new content of an uncovered file may stay, because it is the user's own or is
// harmless.
func (g *Guard) mayStay(now fileState) bool {
	switch {
	case now.Type != changeset.Other && g.isApproved(now.Place, now.Version), g.Started < now.Changed && now.Changed < g.launched:
		return true
	case now.What == gitPointer:
		_, within := g.target(now.knownFile)
		return slices.ContainsFunc(g.history[now.Place], func(k knownFile) bool { return now.isLike(k) && !k.Within }) ||
			now.Type == changeset.File && within && !g.isRedirected(now.knownFile)
	case slices.ContainsFunc(g.history[now.Place], now.isLike), g.wasMovedOrCopied(now):
		return true
	case now.What == gitSettings && strings.Contains("/"+string(now.Path), "/.git/"), now.Type == changeset.Other:
		return false // each setting is judged by itself
	case now.What == policyFile && g.Trusted(g.abs(now.Place)):
		return true
	}
	return g.isVetted(now.Place, now.Version)
}

// direnvWillAsk reports whether a file is an .envrc that direnv won't run until the user allows its content.
// That does not hold if another .envrc, which is already allowed, sources it.
func (g *Guard) direnvWillAsk(now fileState) bool {
	if now.Base() != ".envrc" || now.What != shellSettings || now.Type != changeset.File || g.coverOf(now.Place) != nil ||
		matches(g.protects, now.Place, false) {
		return false
	}
	for _, k := range g.files {
		if k.What == shellSettings && k.Place != now.Place && bytes.Contains(k.Data, []byte("source")) {
			return false
		}
	}
	return true
}

// wasMovedOrCopied reports whether a file is one of the user's own whose directory was moved, or was copied
// to anywhere but the workspace's root.
func (g *Guard) wasMovedOrCopied(now fileState) bool {
	_, tail := inWorkTree(string(now.Path), false)
	if at := strings.LastIndex(string(now.Path), "/hooks/"); now.What == gitHook && tail == "" && at >= 0 {
		tail = strings.ToLower(string(now.Path[at+1:]))
	}
	for _, versions := range g.history {
		for _, k := range versions {
			if k.What != now.What || !now.isLike(k) {
				continue
			}
			isMoved := k.Inode == now.Inode && k.Changed == now.Changed
			if isMoved || tail != "" && len(tail) < len(now.Path) && now.Type == changeset.File && strings.HasSuffix("/"+strings.ToLower(string(k.Path)), "/"+tail) {
				return true
			}
		}
	}
	return false
}

// shouldRestore reports whether a deleted file is put back. That is done only in a sandbox that can't mount
// covers, and not for a file in a subdirectory, which may have been deleted as a whole.
func (g *Guard) shouldRestore(k knownFile) bool {
	_, tail := inWorkTree(string(k.Path), k.Type == changeset.Link)
	switch {
	case g.CanMount || k.Type == "" || k.Type == changeset.Other || k.Root > 0 || g.history[k.Place][0].Changed > g.Started:
		return false
	case strings.HasPrefix(string(k.Path), ".git/"):
		head, _ := g.read(changeset.Place{Path: ".git/HEAD"})
		return head.Type != "" && (k.Path == ".git/config" || strings.HasPrefix(string(k.Path), ".git/hooks/"))
	case k.What != byPolicy && len(tail) != len(k.Path):
		return false
	}
	return !g.isCheckedOut(k.Place, k.Version, changeset.Version{})
}

// target returns where a pointer to a git directory leads. within reports that it has the form that git
// worktree and git submodule write: a path with no symbolic links, to a place within the roots.
func (g *Guard) target(k knownFile) (route fspath.Route, within bool) {
	text, dir, usual := strings.TrimRight(string(k.Data), "\r\n"), k.Parent(), true
	if strings.EqualFold(k.Base(), "commondir") {
		usual = text == "../.." && dir.Parent().Base() == "worktrees"
	} else if k.Type == changeset.File {
		text, usual = strings.CutPrefix(text, "gitdir: ")
	}
	if !filepath.IsAbs(text) {
		text = g.abs(dir) + "/" + text
	}
	route, err := fspath.Resolve(text)
	_, within = g.place(route.Real)
	return route, usual && err == nil && route.Links == nil && within
}

// isRedirected reports whether a pointer leads to something other than a git directory that is guarded too.
func (g *Guard) isRedirected(k knownFile) bool {
	route, within := g.target(k)
	p, _ := g.place(route.Real)
	isGuarded := func() bool { return g.dirs[p] != nil && (g.dirs[p].isGit || g.dirs[p].git != "") }
	if within && route.Exists && !isGuarded() && g.phase == following {
		// The inotify event for that directory may not have arrived yet.
		seen := p
		for g.dirs[seen] == nil && seen.Path != "." {
			seen = seen.Parent()
		}
		if d := g.dirs[seen]; d != nil {
			_ = g.sweep(visit{walkDir: d.walkDir})
		}
	}
	return !within || route.Exists && !isGuarded()
}

// filterSettings returns git's settings without the new ones that are not harmless, and the keys that it
// removed.
func filterSettings(now, before knownFile, isHarmless func(gitconfig.Change, gitconfig.Setting) bool) (sifted changeset.Version, refused []string) {
	had, _ := gitconfig.Parse("", before.Data)
	settings, err := gitconfig.Parse("", now.Data)
	changes := gitconfig.Diff(had, settings)
	if err != nil || bytes.Contains(now.Data, []byte{0}) || len(changes) > gitconfig.MaxChanges {
		return before.Version, []string{"not valid"}
	}
	sifted = now.Version
	for _, c := range changes {
		if !c.All(func(s gitconfig.Setting) bool { return isHarmless(c, s) }) {
			sifted.Data, refused = gitconfig.Change{Name: c.Name, New: c.Old}.Apply(sifted.Data), append(refused, c.Name.Key())
		}
	}
	return sifted, slices.Compact(refused)
}

// isHarmless reports whether a setting that the sandbox may have written can stay in the host's file. A
// remote's URL can, once the ledger marks it as not the user's.
func (g *Guard) isHarmless(config changeset.Place, s gitconfig.Setting) bool {
	switch {
	case s.Key() == "core.worktree":
		return g.isSubmoduleTree(config, s.Value)
	case s.Key() == "core.hookspath":
		return g.isSameHooksPath(config, g.usersSettings(g.abs(config.Parent())), s.Value)
	case gitconfig.IsSigningSwitch(s.Key()) && !s.Inert():
		// Test suites turn signing off in their repositories, which harms only a user who signs.
		return !g.Signs && !gitconfig.SigningOf(g.usersSettings(g.abs(config.Parent()))).IsOn()
	case s.Key() != "remote.*.url" || !s.Inert():
		return s.Inert()
	}
	for _, r := range g.Repos {
		if slices.ContainsFunc(g.usersSettings(filepath.Dir(r.Objects)), func(o gitconfig.Setting) bool { return o.Key() == s.Key() && o.Value == s.Value }) {
			return true
		}
	}
	return ledger(g.Ledger).markRemote(s.Value) == nil
}

// isSameHooksPath reports whether a core.hooksPath value only spells the one in settings in another way. Claude
// Code makes it absolute for a new worktree, and husky makes it relative again. A relative one also names a
// directory in each worktree, so that must be protected by its name alone.
func (g *Guard) isSameHooksPath(config changeset.Place, settings []gitconfig.Setting, value string) bool {
	dir := g.abs(config.Parent())
	users, isSet := gitconfig.Last(settings, "core.hookspath")
	isAbsoluteOf := func(absolute, relative string) bool {
		return filepath.IsLocal(relative) && !strings.Contains(relative, "..") && !strings.ContainsAny(relative[:1], "~%:") &&
			absolute == filepath.Join(g.workTreeOf(dir, settings), relative)
	}
	return isSet && config.Base() == "config" && filepath.Base(dir) == ".git" &&
		(value == users || isAbsoluteOf(value, users) || isAbsoluteOf(users, value) && strings.HasPrefix(value, ".husky/"))
}

// isSubmoduleTree reports whether a core.worktree value is a submodule's and stays within the workspace. Any
// other would let a checkout on the host write elsewhere.
func (g *Guard) isSubmoduleTree(config changeset.Place, tree string) bool {
	route, err := fspath.Resolve(gitconfig.Path(tree, "/", g.abs(config.Parent())))
	return err == nil && route.Links == nil && strings.Contains("/"+string(config.Path), "/modules/") &&
		fspath.Within(route.Real, g.Roots[0]) && !strings.Contains(route.Real[len(g.Roots[0]):]+"/", "/.git/")
}

const (
	// sampleEvery is how often the Guard checks whether the sandbox is asleep.
	sampleEvery = 250 * time.Millisecond
	// clockTick is the most by which a file's times lag behind the clock.
	clockTick = 10 * time.Millisecond
)

// A sleep is a period in which no process in the sandbox has run, so that any change during it is the host's.
type sleep struct {
	activity string
	from, to int64 // both are 0 if the sandbox is awake
}

func (g *Guard) sample() {
	before := time.Now()
	switch activity, asleep := g.box.Activity(); {
	case !asleep:
		g.sleep = sleep{}
	case activity == g.sleep.activity:
		g.sleep.to = before.Add(-clockTick).UnixNano()
	default:
		g.sleep = sleep{activity: activity, from: time.Now().UnixNano()}
	}
}

// isFromSleep reports whether the host created a file while the sandbox slept, or edited one that was already
// known to be the user's. A last change during the sleep is not enough, because the sandbox may have written
// the file before.
func (g *Guard) isFromSleep(now fileState, noted time.Time) bool {
	if g.phase != following || now.Type == "" || now.Changed <= g.sleep.from || now.Changed >= g.sleep.to {
		return false
	}
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, g.abs(now.Place), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME|unix.STATX_INO, &stat) != nil || stat.Ino != now.Inode {
		return false
	}
	d := g.dirs[now.Parent()]
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano() > g.sleep.from ||
		now.Inode == g.files[now.Place].Inode && d != nil && d.watched && noted.Add(-privatecopy.QuietTime).UnixNano() > g.sleep.from
}
