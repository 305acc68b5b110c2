//go:build linux

package protect

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/privatecopy"
)

// maxQuietWait is the longest wait for a file to stop changing, so that constant writes can't keep it from
// being judged.
const maxQuietWait = time.Second

// A suspect is a protected name that is yet to be judged.
type suspect struct {
	what  string
	since time.Time
}

func (g *Guard) noteSuspect(p changeset.Place, git changeset.Path, isLink bool) {
	if _, noted := g.suspects[p]; noted {
		return
	}
	if what := g.kindOf(p, git, isLink); what != "" && (g.phase == surveying || !g.isSealed(p)) {
		g.suspects[p] = suspect{what, time.Now()}
	}
}

// A move takes a change out of the workspace, and puts the restored version in its place.
type move struct {
	now      fileState
	restored changeset.Version
	detail   string
}

// judgeAll judges every suspect. A path comes before the paths below it, because it may have become a
// symbolic link.
func (g *Guard) judgeAll() (err error) {
	g.checkAnchors()
	for p, k := range g.files {
		// A change elsewhere can redirect a pointer whose own content is unchanged.
		if _, noted := g.suspects[p]; (g.phase >= ending || k.Within) && !noted && !g.isSealed(p) {
			g.suspects[p] = suspect{what: k.What}
		}
	}
	if g.phase == following && len(g.suspects) > 0 {
		g.sample()
	}
	var moves []move
	for _, p := range slices.SortedFunc(maps.Keys(g.suspects), comparePlaces) {
		s, c := g.suspects[p], g.coverOf(p)
		if g.phase >= ending && c != nil && c.Since == sinceStart && g.replacement(p) == nil {
			delete(g.suspects, p)
			continue
		}
		now, failure := g.read(p)
		now.What = s.what
		if failure == nil && !g.isHostsWork(now) && !now.isLike(g.files[p]) && g.isFromSleep(now, s.since) {
			delete(g.suspects, p)
			g.accept(now, true)
			continue
		}
		isChanging := time.Since(time.Unix(0, now.Changed)).Abs() < privatecopy.QuietTime && time.Since(s.since) < maxQuietWait
		if failure == nil && g.phase == following && isChanging && !g.isHostsWork(now) && !g.isApproved(p, now.Version) {
			continue
		}
		if delete(g.suspects, p); failure != nil && g.phase != inspecting {
			err = errors.Join(err, fmt.Errorf("can't read %q, which is %s: %w", g.abs(p), s.what, failure))
		} else if m, refused := g.judge(now); refused && failure == nil {
			moves = append(moves, m)
		}
	}
	g.stopGit()
	return errors.Join(err, g.moveAll(moves))
}

// isLike reports whether k has the same content as earlier. The mode may differ, unless that makes the file
// executable.
func (k knownFile) isLike(earlier knownFile) bool {
	return k.Type == earlier.Type && k.Stamp == earlier.Stamp && bytes.Equal(k.Data, earlier.Data) && k.Mode&^earlier.Mode&0o100 == 0
}

// judge decides about one protected name. If the change must not stay on the host, it returns the move that
// undoes it.
func (g *Guard) judge(now fileState) (m move, refused bool) {
	before := g.files[now.Place]
	switch {
	case g.isHostsWork(now):
		g.acceptHostChange(now, before)
		return m, false
	case now.isLike(before):
		if before.Within && g.isRedirected(now.knownFile) {
			delete(g.files, now.Place)
			delete(g.history, now.Place)
			return move{now: now, detail: " that now leads elsewhere"}, true
		} else if now.Type != "" && now.What != gitPointer {
			g.scheduleCover(now.Place, false) // the host may have been replacing it when it was to be covered
		}
		return m, false
	// These wait for the end of the run. A deleted file runs nothing, and neither does an untrusted policy,
	// which the user may be editing.
	case g.phase == following && (now.Type == "" || now.What == policyFile && !g.isApproved(now.Place, now.Version)):
		return m, false
	case g.phase == following && before.Type == "" && now.What != gitPointer && g.isMountPoint(now.Entry()):
		return m, false
	case now.Type == "":
		return move{now: now, restored: before.Version}, g.shouldRestore(before) && !g.isApproved(now.Place, now.Version)
	case g.mayStay(now):
		g.accept(now, g.isApproved(now.Place, now.Version))
		return m, false
	case g.direnvWillAsk(now) && (g.phase < recovering || before.Type == ""):
		g.tell(fmt.Sprintf("%s is new or has changed, and the sandbox may have written it", g.show(now.Place)), "read it before you run direnv allow")
		return m, false
	case now.Type == changeset.Other && g.phase != inspecting:
		// The file may become readable once its owner has the permission again.
		defer g.grantOwner(now.Place, 0o400)()
		if again, err := g.read(now.Place); err == nil && again.Type == changeset.File {
			now.Version = again.Version
		}
	case now.What == gitSettings && now.Type == changeset.File:
		sifted, keys := filterSettings(now.knownFile, before, func(c gitconfig.Change, s gitconfig.Setting) bool {
			return (c.Old == nil || !c.StopsSigning()) && (slices.Contains(c.Old, s.Value) || g.isHarmless(now.Place, s))
		})
		return move{now, sifted, listKeys(keys)}, keys != nil
	}
	if before.Type == changeset.Other {
		return move{now: now, detail: ", and was too large to be put back"}, true
	}
	return move{now: now, restored: before.Version}, true
}

// accept lets the new content of an uncovered file stay, and schedules a cover for it.
func (g *Guard) accept(now fileState, isUsers bool) {
	if m := g.masks[now.Place]; m != nil {
		m.IsHosts = isUsers
	}
	g.keep(now.knownFile)
	if g.unsaved = true; now.What != gitPointer {
		g.scheduleCover(now.Place, isUsers)
	}
}

// acceptHostChange records a change that only the host can have made.
func (g *Guard) acceptHostChange(now fileState, before knownFile) {
	if now.Type == "" {
		delete(g.files, now.Place)
		return
	}
	if g.keep(now.knownFile); now.isLike(before) || g.phase >= recovering {
		return
	}
	// While another run is going on, its sandbox could have made the change.
	if len(g.running()) == 0 {
		g.mark(now.Place, now.Entry(), byUser)
	}
	if now.What != gitSettings || g.sleep.from < now.Changed && now.Changed < g.sleep.to || g.isApproved(now.Place, now.Version) {
		return
	}
	// When git replaces its settings file, the cover is briefly off. The user is told of any dangerous
	// setting that appears then.
	had, _ := gitconfig.Parse("", before.Data)
	if _, keys := filterSettings(now.knownFile, before, func(c gitconfig.Change, s gitconfig.Setting) bool {
		return slices.Contains(c.Old, s.Value) || s.Inert() || gitconfig.IsSigningSwitch(s.Key()) ||
			s.Key() == "core.hookspath" && g.isSameHooksPath(now.Place, had, s.Value)
	}); keys != nil {
		g.tell(fmt.Sprintf("%s on the host has a new setting that may run a program%s", g.show(now.Place), listKeys(keys)), "if it is not yours, remove it")
	}
}

// acceptAll records everything at and below a place as the user's.
func (g *Guard) acceptAll(top changeset.Place) {
	_ = filepath.WalkDir(g.abs(top), func(path string, e fs.DirEntry, err error) error {
		if p, _ := g.place(path); err == nil && !e.IsDir() {
			if now, err := g.read(p); err == nil && (g.coverOf(top) == nil || g.isHostsWork(now)) {
				if now.What = g.kindOf(p, g.gitOf(p), now.Type == changeset.Link); now.What != "" {
					g.keep(now.knownFile)
				}
			}
		}
		return nil
	})
}

func (g *Guard) moveAll(moves []move) (err error) {
	moves = slices.DeleteFunc(moves, func(m move) bool {
		switch {
		case g.phase == ending && m.now.Changed > g.ended:
		case g.phase >= recovering && !g.mayBeTheRuns(m.now):
			g.keepEarlierVersion(m)
		case g.phase == inspecting:
			g.tell(fmt.Sprintf("a run that was killed may have left %s, which is %s", g.show(m.now.Place), m.now.What+m.detail), "the next postern run moves it aside")
		default:
			// The directory around it gets its cover first, so that the file stays in the sandbox's view.
			if unit, ok := g.coverTarget(m.now.Place); ok && unit != m.now.Place {
				g.scheduleCover(unit, false)
			}
			return false
		}
		return true
	})
	if len(moves) == 0 {
		return nil
	}
	added := g.coverCandidates(func(unit changeset.Place) bool {
		return slices.ContainsFunc(moves, func(m move) bool {
			return g.coverable[unit.Parent()] && m.now.Root == unit.Root && strings.HasPrefix(string(m.now.Path), string(unit.Path)+"/")
		})
	})
	isHeld := g.hold(moves, added) == nil
	for _, m := range moves {
		if failure := g.moveAside(m, isHeld && m.now.Type != changeset.Other); errors.Is(failure, privatecopy.ErrChanged) {
			g.suspects[m.now.Place] = suspect{what: m.now.What}
		} else if failure != nil {
			err = errors.Join(err, fmt.Errorf("can't move the change to %q aside, and it is %s: %w", g.abs(m.now.Place), m.now.What, failure))
		}
	}
	return err
}

// hold saves the refused changes in the rolling set. It locks the set only briefly, so that the user can
// apply it during the run. The changes also go into the copies around them. That includes the copy of a new
// cover that could not be mounted, which the next run's sandbox will see.
func (g *Guard) hold(moves []move, newCovers []*cover) error {
	moves = slices.DeleteFunc(slices.Clone(moves), func(m move) bool { return m.now.Type == changeset.Other })
	if len(moves) == 0 {
		return nil
	}
	set, err := changeset.Rolling(g.State, g.runID(), g.Roots)
	if err != nil {
		if set, err = changeset.New(g.State, g.runID(), changeset.Aside, g.Roots); err != nil {
			return err
		}
	}
	defer set.Close()
	for _, m := range moves {
		err = errors.Join(err, set.Put(changeset.Change{Place: m.now.Place, Old: m.restored.Entry(), New: m.now.Entry()}, bytes.NewReader(m.now.Data)))
	}
	if err = errors.Join(err, set.Save()); err != nil {
		return err
	}
	set.Close()
	byCopy := map[*privatecopy.Copy][]privatecopy.Adoption{}
	for _, m := range moves {
		c := g.coverOf(m.now.Place)
		if c == nil {
			if unit, _ := g.coverTarget(m.now.Place); slices.Contains(newCovers, g.retired[unit]) {
				c = g.retired[unit]
			}
		}
		if c != nil && c.copy != nil && m.now.Type != "" {
			byCopy[c.copy] = append(byCopy[c.copy], privatecopy.Adoption{Place: m.now.Place, Version: m.now.Version, Restored: m.restored})
		}
	}
	for to, list := range byCopy {
		_ = to.Adopt(list) // they are held in any case
	}
	return nil
}

// moveAside takes a change out of the workspace. One that could not be held, as on a full disk, is renamed so
// that nothing runs it.
func (g *Guard) moveAside(m move, isHeld bool) error {
	if a := g.replacement(m.now.Place); a != nil {
		a.isFinal = true
	}
	err := g.replace(m.now, m.restored, isHeld)
	if err != nil && !errors.Is(err, errRenamed) {
		return err
	}
	g.mark(m.now.Place, m.now.Entry(), bySandbox)
	g.reportMoved(m, err == nil)
	return nil
}
