//go:build linux

package protect

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/held"
)

const (
	// A file is judged once it has stood still for settle, as git makes it before it fills it.
	settle = 100 * time.Millisecond
	// maxRestless keeps a file that never stands still from being spared.
	maxRestless = time.Second
)

// A suspect is a protected name that is yet to be judged.
type suspect struct {
	what  string
	since time.Time
}

func (g *Guard) noteSuspect(p held.Place, git held.Path, isLink bool) {
	if _, noted := g.suspects[p]; !noted {
		if what := g.kindOf(p, git, isLink); what != "" && !g.isMounted(p) {
			g.suspects[p] = suspect{what, time.Now()}
		}
	}
}

// A move takes a change out of the workspace.
type move struct {
	now      reading
	restored held.Version
	detail   string
}

// judgeAll takes a directory's place before the names in it, as a link may be there.
func (g *Guard) judgeAll() (err error) {
	for p, k := range g.files {
		// A pointer can be bent by a change somewhere else.
		if _, noted := g.suspects[p]; (g.final || k.Within) && !noted && !g.isMounted(p) {
			g.suspects[p] = suspect{what: k.What}
		}
	}
	var moves []move
	for _, p := range slices.SortedFunc(maps.Keys(g.suspects), func(a, b held.Place) int { return cmp.Compare(a.Path, b.Path) }) {
		s := g.suspects[p]
		now, failure := g.read(p)
		if now.What = s.what; failure == nil && !g.final && time.Since(time.Unix(0, now.ctime)).Abs() < settle && time.Since(s.since) < maxRestless {
			continue
		}
		if delete(g.suspects, p); failure != nil {
			err = errors.Join(err, fmt.Errorf("can't read %q, which is %s: %w", g.abs(p), s.what, failure))
		} else if m, refused := g.judge(now); refused {
			moves = append(moves, m)
		}
	}
	for _, h := range g.histories {
		h.Rest()
	}
	isHeld := len(moves) > 0 && g.hold(moves) == nil
	for _, m := range moves {
		if failure := g.moveAside(m, isHeld); failure != nil {
			err = errors.Join(err, fmt.Errorf("can't move the change to %q aside, and it is %s: %w", g.abs(m.now.Place), m.now.What, failure))
		}
	}
	return err
}

// isLike lets a mode change, unless that makes the file executable.
func (k known) isLike(earlier known) bool {
	return k.Type == earlier.Type && k.Stamp == earlier.Stamp && bytes.Equal(k.Data, earlier.Data) && k.Mode&^earlier.Mode&0o100 == 0
}

func (g *Guard) judge(now reading) (m move, refused bool) {
	before := g.files[now.Place]
	switch {
	case now.isLike(before):
		if before.Within && g.isBent(now.known) {
			delete(g.files, now.Place)
			delete(g.first, now.Place)
			return move{now: now, detail: " that now leads elsewhere"}, true
		}
		return m, false
	// Deleting runs nothing, and neither does a policy that is not trusted: the user may be writing it.
	case !g.final && (now.Type == "" || now.What == policyFile):
		return m, false
	case now.Type == "":
		return move{now: now, restored: before.Version}, g.isMissed(before) && !g.isApproved(now.Place, now.Version)
	case g.isWanted(now):
		g.keep(now.known)
		return m, false
	case now.Type == held.Other:
		// It may be readable once it has its mode back.
		defer g.lend(now.Place, 0o400)()
		if again, err := g.read(now.Place); err == nil && again.Type == held.File {
			now.Version = again.Version
		}
	case now.What == gitSettings && now.Type == held.File:
		sifted, keys := g.siftSettings(now, before)
		return move{now, sifted, " (" + strings.Join(keys[:min(len(keys), 5)], ", ") + ")"}, keys != nil
	}
	if before.Type == held.Other {
		return move{now: now, detail: ", and was too large to be put back"}, true
	}
	return move{now: now, restored: before.Version}, true
}

// hold keeps the set locked only for a moment, so that it can be applied while the run goes on.
func (g *Guard) hold(moves []move) error {
	moves = slices.DeleteFunc(slices.Clone(moves), func(m move) bool { return m.now.Type == held.Other })
	if len(moves) == 0 {
		return nil
	}
	set, err := held.Rolling(g.State, g.Run, g.Roots)
	if err != nil {
		if set, err = held.New(g.State, g.Run, held.Aside, g.Roots); err != nil {
			return err
		}
	}
	defer set.Close()
	for _, m := range moves {
		err = errors.Join(err, set.Put(held.Change{Place: m.now.Place, Old: m.restored.Entry(), New: m.now.Entry()}, bytes.NewReader(m.now.Data)))
	}
	return errors.Join(err, set.Save())
}

func (g *Guard) moveAside(m move, isHeld bool) error {
	name, _ := filepath.Rel(g.Roots[0], g.abs(m.now.Place))
	e := audit.Event{Kind: audit.File, Decision: audit.Deny, Reason: audit.Protected, Path: name, Change: audit.Modified, Message: "it is " + m.now.What + m.detail}
	if m.now.Type == "" {
		e.Change = audit.Deleted
	} else if g.files[m.now.Place].Type == "" {
		e.Change = audit.Created
	}
	// What can't be held is renamed: a full disk must not leave it in place.
	if isHeld = isHeld && m.now.Type != held.Other; !isHeld && m.now.Type != "" {
		m.now.Type, e.Message = held.Other, e.Message+"; its name ends in "+disarmed+" now"
	}
	if err := g.replace(m.now, m.restored); err != nil {
		return err
	}
	g.Report(e, isHeld)
	return nil
}
