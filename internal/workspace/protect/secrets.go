//go:build linux

package protect

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/mask"
	"github.com/postern/postern/internal/workspace/privatecopy"
	"github.com/postern/postern/sandbox"
)

const hiddenNotice = mask.Mark + " this file from the sandbox, as hide in the policy matches it.\n"

// secrets is the Guard's state for the files that the sandbox sees masked. Unlike a private copy, a mask is
// read-only and lasts for one run.
type secrets struct {
	reveals, hides []gitignore.Matcher
	unjudged       map[changeset.Place]bool
	judged         map[changeset.Place]int64 // the ctime of each that needed no mask
	masks          map[changeset.Place]*masked
	staged         map[changeset.Place]map[string]gitdir.Blob // for each checkout, the staged files that may hold secrets
	public         map[changeset.Place]bool
	maskFiles      int // how many mask files have been created
}

// A masked is a file or directory with one of postern's mask files mounted on it.
type masked struct {
	changeset.Place
	// IsHosts says that the sandbox can't have written it, which matters if it is protected too.
	IsHosts bool `json:"is_hosts"`

	source  string // the mask file, relative to privatecopy.Dir
	kind    mask.Kind
	isDir   bool
	changed int64 // the ctime of what was masked
}

func (g *Guard) openSecrets() {
	g.unjudged, g.judged, g.masks = map[changeset.Place]bool{}, map[changeset.Place]int64{}, map[changeset.Place]*masked{}
	for _, m := range g.Masks {
		g.masks[m.Place] = m
	}
	g.public = map[changeset.Place]bool{}
	g.staged = map[changeset.Place]map[string]gitdir.Blob{}
	g.reveals, g.hides = g.matchers(g.Secrets.Reveal), g.matchers(g.Secrets.Hide)
}

func (g *Guard) masksDir() string { return filepath.Join(privatecopy.Dir(g.State), "masks-"+g.Run) }

// noteSecrets queues the names in a directory that may need a mask. Files that hide matched at the start are
// already hidden by the sandbox's layout.
func (g *Guard) noteSecrets(l *listing, isNew bool) {
	if l.Root > 0 || l.inGit || g.phase > following {
		return
	}
	for _, name := range l.notable {
		if mask.MayBeSecret(name) {
			g.unjudged[l.Child(name)] = true
		}
	}
	if g.phase != following || g.hides == nil || !isNew && l.changed < g.Started {
		return
	}
	for name, e := range l.entries {
		if matches(g.hides, l.Child(name), e.isDir) {
			g.unjudged[l.Child(name)] = true
		}
	}
}

// isMasked reports whether a place has a mask, or is in a directory that has.
func (g *Guard) isMasked(p changeset.Place) bool {
	for ; len(g.masks) > 0 && p.Path != "."; p = p.Parent() {
		if g.masks[p] != nil {
			return true
		}
	}
	return false
}

// judgeSecrets brings the masks up to date, and returns the places that have a new one.
func (g *Guard) judgeSecrets() (added []changeset.Place, err error) {
	for p := range g.masks {
		g.unjudged[p] = true
	}
	for path := range g.Secrets.Placeholders {
		if p, ok := g.place(path); ok {
			g.unjudged[p] = true
		}
	}
	for _, p := range slices.SortedFunc(maps.Keys(g.unjudged), comparePlaces) {
		kind := mask.KindOf(string(p.Path))
		if target, ok := g.linkTarget(p); ok && kind != 0 && !matches(g.reveals, p, false) {
			p = target
		}
		isNew, failure := g.judgeSecret(p, kind)
		if err = errors.Join(err, failure); isNew {
			added = append(added, p)
		}
	}
	clear(g.unjudged)
	g.stopGit()
	return added, err
}

// linkTarget returns the file that a link leads to, if that is in the workspace.
func (g *Guard) linkTarget(p changeset.Place) (changeset.Place, bool) {
	if info, err := os.Lstat(g.abs(p)); err != nil || info.Mode().Type() != fs.ModeSymlink {
		return p, false
	}
	route, err := fspath.Resolve(g.abs(p))
	target, ok := g.place(route.Real)
	return target, err == nil && ok && route.Exists && !route.IsDir && target.Root == 0
}

func (g *Guard) judgeSecret(p changeset.Place, kind mask.Kind) (isNew bool, err error) {
	var stat unix.Stat_t
	m := g.masks[p]
	err = unix.Lstat(g.abs(p), &stat)
	isDir, changed := stat.Mode&unix.S_IFMT == unix.S_IFDIR, stat.Ctim.Nano()
	switch {
	case m != nil && g.SecretsOnly && (err != nil || m.isDir != isDir):
		return false, nil //nolint:nilerr // an overlay goes on showing a file that the host has removed
	case m != nil && (fspath.IsGone(err) || err == nil && m.isDir != isDir):
		delete(g.masks, p)
		g.isMountStale = true
		return g.judgeSecret(p, kind)
	case err != nil, typeOf(stat) != 0 && !isDir, m != nil && (isDir || m.changed == changed), m == nil && g.judged[p] == changed,
		m == nil && (g.isMasked(p) || fspath.WithinAny(g.abs(p), g.Hidden)):
		return false, nil //nolint:nilerr // the sandbox can't read it either
	}
	if m != nil {
		kind = m.kind
	}
	text, needed := g.maskOf(p, kind, isDir, m != nil)
	if !needed {
		// A write within the same tick of the clock would leave the ctime as it is.
		if changed < g.Started {
			g.judged[p] = changed
		}
		return false, nil
	}
	if isNew = m == nil; isNew {
		g.maskFiles++
		c := g.coverOf(p)
		m = &masked{Place: p, IsHosts: g.phase == surveying || c != nil && c.Since != 0 && changed > c.Since, source: filepath.Join(filepath.Base(g.masksDir()), strconv.Itoa(g.maskFiles)), kind: kind, isDir: isDir}
	}
	if m.changed = changed; g.CanMount {
		err = writeMask(filepath.Join(privatecopy.Dir(g.State), m.source), text, isDir)
	}
	if err != nil {
		return false, fmt.Errorf("can't hide the secrets in %s: %w", g.show(p), err)
	}
	g.masks[p], g.isMountStale, g.unsaved = m, g.isMountStale || isNew, g.unsaved || isNew
	return isNew, nil
}

// writeMask writes in place, as the file may be mounted.
func writeMask(path string, text []byte, isDir bool) error {
	if isDir {
		return os.MkdirAll(path, 0o700)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, text, 0o600))
}

// maskOf returns what the sandbox is to see of a file. One that has a mask keeps it, even if it needs none now.
func (g *Guard) maskOf(p changeset.Place, kind mask.Kind, isDir, hasMask bool) (text []byte, needed bool) {
	path := g.abs(p)
	masker := mask.Masker{Placeholders: g.Secrets.Placeholders[path], DatabaseURL: g.Secrets.DatabaseURL}
	isHidden := g.phase == following && matches(g.hides, p, isDir)
	if isDir {
		return nil, isHidden
	} else if !isHidden && masker.Placeholders == nil && !hasMask && (kind == 0 || matches(g.reveals, p, false) || mask.IsPublished(string(p.Path)) ||
		kind == mask.MaybeKey && g.phase == following) { // a test may have made that key
		return nil, false
	}
	if g.phase == surveying {
		defer g.grantOwner(p, 0o400)()
	}
	data, err := mask.Read(path)
	if err != nil {
		return []byte(mask.Notice), hasMask || isHidden
	}
	if masker.Placeholders != nil && kind != mask.Settings && kind != mask.Script {
		kind = mask.Variables
	}
	if kind != mask.Whole && kind != mask.MaybeKey || isHidden {
		masker.Known = mask.Templates(path, g.Roots[0])
	}
	if isHidden {
		// A file that is still empty, or is a copy of an example file, was created by the sandbox and needs
		// no mask.
		return []byte(hiddenNotice), hasMask || len(data) > 0 && !bytes.Contains([]byte(masker.Known), data)
	}
	switch text = masker.Mask(cmp.Or(kind, mask.Whole), data); {
	case text == nil:
		if !hasMask && g.phase == following && bytes.HasPrefix(data, []byte(mask.Mark)) {
			g.tell(g.show(p)+" is a copy of a masked file, and has placeholders in place of the secrets", "delete it before a program on the host reads it")
		}
		return data, hasMask
	case hasMask, masker.Placeholders != nil:
		return text, true
	}
	// A file that was once public stays so, or the sandbox could not edit what it has committed.
	g.public[p] = g.public[p] || g.isPublic(p, data)
	return text, !g.public[p]
}

// isPublic reports whether a file needs no mask because git already has its content, or one of the user's
// commits tracks it. A name in the index is not enough, since the sandbox can write the index.
func (g *Guard) isPublic(p changeset.Place, data []byte) bool {
	dir, rel, ok := g.checkoutAround(p)
	if !ok {
		return false
	}
	repo, ok := g.repositoryOf(dir)
	if !ok {
		return false
	}
	version := changeset.Version{Type: changeset.File, Data: data}
	if !mask.MayBeSecret(p.Base()) {
		// Only a link says that this file has secrets. It keeps its mask unless git has these very bytes.
		return isBlob(version, repo.Staged(func(file string) bool { return file == rel })[rel])
	}
	if _, known := g.staged[dir]; !known {
		g.staged[dir] = repo.Staged(func(file string) bool { return mask.MayBeSecret(filepath.Base(file)) })
	}
	staged := g.staged[dir][rel]
	if g.staged[dir] != nil && staged.ID == "" {
		return false
	} else if isBlob(version, staged) {
		return true
	}
	if g.SecretsOnly && os.MkdirAll(journalDir(g.State), 0o700) == nil {
		g.noteRepository(dir)
	}
	return g.isTracked(p)
}

// maskShadows returns the mounts for the masks. The sandbox can't rename a directory above a mask, or the
// next run might not look there.
func (g *Guard) maskShadows() (shadows []sandbox.Shadow) {
	for p, m := range g.masks {
		if p.Parent().Path != "." && g.EnableShim != nil {
			g.EnableShim("rm") // so that it says why the directory stays
		}
		s := sandbox.Shadow{Root: g.Roots[0], Path: string(p.Path), Source: m.source, IsMask: true}
		if m.isDir {
			s.Type = fs.ModeDir
		}
		shadows = append(shadows, s)
	}
	return shadows
}

func (g *Guard) maskedPaths() (paths []string) {
	for p := range g.masks {
		paths = append(paths, g.abs(p))
	}
	slices.Sort(paths)
	return paths
}

func (g *Guard) nameSome(places []changeset.Place) string {
	var names []string
	for _, p := range places {
		names = append(names, g.show(p))
	}
	return changeset.Summarize(names)
}

const howToReveal = "to let the sandbox read one, add it to reveal in the policy's filesystem block"

// maskAll masks what the survey has found, and tells the user of each file once across runs.
func (g *Guard) maskAll() error {
	added, err := g.judgeSecrets()
	if err != nil || len(added) == 0 {
		return err
	} else if !g.CanMount {
		return &SecretsError{g.nameSome(added)}
	}
	path := filepath.Join(g.State, "masked")
	named, _ := os.ReadFile(path)
	added = slices.DeleteFunc(added, func(p changeset.Place) bool { return bytes.Contains(named, []byte(strconv.Quote(g.show(p))+"\n")) })
	for _, p := range added {
		named = append(strconv.AppendQuote(named, g.show(p)), '\n')
	}
	if len(added) > 0 && !g.Quiet {
		g.tell("the sandbox sees "+g.nameSome(added)+" without the secrets, and read-only", howToReveal)
		_ = atomicfile.Write(path, named, 0o600) // or they are named again
	}
	return nil
}

// maskNew masks what has appeared during the run. The sandbox is stopped if that fails.
func (g *Guard) maskNew() {
	added, err := g.judgeSecrets()
	for _, p := range added {
		// The mask takes the place of any copy.
		if c := g.covers[p]; c != nil {
			g.retireCover(c)
		} else if c := g.coverOf(p); c != nil {
			c.dirty = true
		}
	}
	if err == nil && g.isMountStale && g.CanMount {
		err = g.mount()
	}
	switch {
	case g.isRunOver(err):
	case err != nil:
		g.Stop(err)
	case len(added) > 0 && !g.CanMount:
		g.Stop(&SecretsError{g.nameSome(added)})
	case len(added) > 0:
		g.tell("secrets have appeared in "+g.nameSome(added)+"; the sandbox no longer sees them and its git passes over the file, even if it wrote that itself", howToReveal)
	}
}

// isRunOver reports whether a mount failed only because the sandbox has ended, in which case End soon follows.
func (g *Guard) isRunOver(err error) bool {
	if !errors.Is(err, io.EOF) && !errors.Is(err, unix.ECONNRESET) && !errors.Is(err, unix.EPIPE) {
		return false
	}
	select {
	case <-g.stop:
		return true
	case <-time.After(time.Second):
		return false
	}
}
