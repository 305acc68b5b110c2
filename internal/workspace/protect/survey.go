//go:build linux

package protect

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
)

// maxHistory bounds the versions of one file that are remembered.
const maxHistory = 16

// survey records the content of the protected files. It runs before the sandbox starts, so all that it finds
// is the user's.
func (g *Guard) survey() error {
	defer g.restoreModes()
	_ = g.sweepAll() // what can't be read now is judged as new at the end
	for p, d := range g.dirs {
		if d.isCheckout && p.Root == 0 && !g.SecretsOnly {
			g.noteRepository(p)
		}
	}
	if err := g.maskAll(); err != nil {
		return err
	}
	for p, s := range g.suspects {
		delete(g.suspects, p)
		g.note(p, s.what)
	}
	// A linked worktree uses its repository's hooks path, which is known only now.
	for p, d := range g.dirs {
		if d.isCheckout && gitdir.IsPointer(g.abs(p)) {
			g.protectHooks(p, true)
		}
	}
	g.noteHardLinks()
	g.sweptWith = len(g.Named)
	return nil
}

// note records a file as the user's, unless its ctime, which no process can forge, says that the sandbox may
// have changed it.
func (g *Guard) note(p changeset.Place, what string) {
	if _, done := g.files[p]; what == "" || done {
		return
	}
	r, err := g.read(p)
	r.What = what
	switch {
	case err != nil || r.Type == "":
	case g.isMounted(p) && r.Type != changeset.Link: // it may be hidden, and only where a link leads matters
	case g.phase == surveying || r.Changed < g.Started || g.isMounted(p):
		g.keep(r.knownFile)
	default:
		g.suspects[p] = suspect{what, time.Now()}
	}
}

// noteHardLinks protects the hard links to protected files, through which the sandbox could write past a
// cover.
func (g *Guard) noteHardLinks() {
	linked := map[uint64]bool{}
	for p, k := range g.files {
		if _, coverable := g.coverTarget(p); k.links > 1 && coverable && g.CanMount {
			linked[k.Inode] = true
		}
	}
	for i := 0; len(linked) > 0 && i < len(g.Roots); i++ {
		_ = filepath.WalkDir(g.Roots[i], func(path string, e fs.DirEntry, err error) error {
			var stat unix.Stat_t
			if err == nil && e.Type().IsRegular() && unix.Lstat(path, &stat) == nil && stat.Nlink > 1 && linked[stat.Ino] {
				g.protectPath(path, hardLink)
			}
			return nil
		})
	}
}

// keep records k as the user's, and protects the files that it points to.
func (g *Guard) keep(k knownFile) {
	if k.What == gitPointer {
		_, k.Within = g.target(k)
	}
	if had := g.history[k.Place]; !slices.ContainsFunc(had, func(o knownFile) bool { return o.isLike(k) && o.Inode == k.Inode && o.Changed == k.Changed }) {
		if len(had) == maxHistory {
			had = slices.Delete(had, 1, 2) // the first stays
		}
		g.history[k.Place] = append(had, k)
	}
	g.files[k.Place] = k
	dir := filepath.Dir(g.abs(k.Place))
	if k.Type == changeset.Link && k.What != gitPointer {
		g.protectPath(gitconfig.Path(string(k.Data), "~", dir), k.What)
	} else if k.What == gitSettings {
		settings, _ := gitconfig.Parse("", k.Data)
		for _, s := range settings {
			if s.Name == "path" && strings.HasPrefix(s.Section, "include") {
				g.protectPath(gitconfig.Path(s.Value, g.Home, dir), gitSettings)
			} else if s.Key() == "core.hookspath" || s.Key() == "core.fsmonitor" && strings.Contains(s.Value, "/") {
				g.protectPath(gitconfig.Path(s.Value, g.Home, g.workTreeOf(dir, settings)), gitHook)
				if s.Name == "hookspath" && !slices.Contains(g.Shared, s.Value) {
					g.Shared = append(g.Shared, s.Value)
				}
			}
		}
	}
}

// workTreeOf returns where hooks run for the git directory at dir.
func (g *Guard) workTreeOf(dir string, settings []gitconfig.Setting) string {
	if tree, ok := gitconfig.Last(settings, "core.worktree"); ok {
		return gitconfig.Path(tree, g.Home, dir)
	} else if filepath.Base(dir) == ".git" && fspath.Within(dir, g.Roots[0]) {
		return filepath.Dir(dir)
	}
	return g.Roots[0]
}

// protectPath protects a path and the symbolic links that lead to it, as far as they are within the roots.
func (g *Guard) protectPath(path, what string) {
	route, err := fspath.Resolve(path)
	if err != nil {
		return
	}
	for _, link := range append(route.Links, fspath.Link{Path: route.Real}) {
		p, ok := g.place(link.Path)
		if !ok || p.Path == "." || slices.Contains(g.Named, namedPlace{p, what}) {
			continue
		}
		g.Named = append(g.Named, namedPlace{p, what})
		// The survey may have passed this place already.
		_ = filepath.WalkDir(link.Path, func(path string, e fs.DirEntry, err error) error {
			if p, _ := g.place(path); isInPackage(string(p.Path)+"/any") && err == nil && e.IsDir() {
				return fs.SkipDir
			} else if err == nil && !e.IsDir() {
				g.note(p, what)
			}
			return nil
		})
	}
}

// place returns the place of an absolute path, if it is within one of the roots.
func (g *Guard) place(path string) (changeset.Place, bool) {
	for i, root := range g.Roots {
		if rel, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(rel) {
			return changeset.Place{Root: i, Path: changeset.Path(rel)}, true
		}
	}
	return changeset.Place{}, false
}

// protectHooks protects the directories that core.hooksPath names for a checkout. A linked worktree also uses
// its repository's setting. It reports whether any of them is new.
func (g *Guard) protectHooks(checkout changeset.Place, isWorktree bool) bool {
	if g.SecretsOnly {
		return false
	}
	before, paths := len(g.Named), []string{g.HooksPath}
	if isWorktree {
		paths = append(paths, g.Shared...)
	}
	for _, path := range paths {
		if path != "" {
			g.protectPath(gitconfig.Path(path, g.Home, g.abs(checkout)), gitHook)
		}
	}
	return len(g.Named) > before
}
