// Package gitignore matches files against gitignore patterns. [Find] and [Matcher] take a policy's patterns,
// which may also name places outside the workspace. [Rules] are git's own.
package gitignore

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/postern/postern/internal/util/fspath"
)

type pattern struct {
	glob             string // from the base directory
	segments         []string
	negated, dirOnly bool
}

// Find returns the files below dir that the patterns match. A pattern that starts with "~/" or "../" is
// matched below home or a parent of dir. One that starts with "/" is also tried as an absolute path, if it
// has at least two elements and no wildcard, or lies within granted.
//
// A matching directory is returned and not entered. So is an unreadable directory that might contain a match,
// since whoever removed its permissions can restore them.
func Find(lines []string, dir, home string, granted []string) []string {
	var found []string
	bases, byBase := parseAll(lines, dir, home, granted)
	for _, base := range bases {
		w := walker{Matcher: Matcher{byBase[base]}, base: base, helpers: make(chan struct{}, 4*runtime.GOMAXPROCS(0))}
		found = append(found, w.walk("")...)
	}
	return found
}

// parseAll groups the patterns by the directory that they apply below. bases lists those in order of appearance.
func parseAll(lines []string, dir, home string, granted []string) (bases []string, byBase map[string][]pattern) {
	byBase = map[string][]pattern{}
	add := func(base string, p pattern) {
		if byBase[base] == nil {
			bases = append(bases, base)
		}
		byBase[base] = append(byBase[base], p)
	}
	for _, line := range lines {
		base, p := parse(line, dir, home)
		add(base, p)
		isPlain := len(p.segments) > 1 && !strings.ContainsAny(p.glob, "*?[{")
		if base == dir && strings.HasPrefix(strings.TrimPrefix(line, "!"), "/") && (isPlain || fspath.WithinAny("/"+p.glob, granted)) {
			add("/", p)
		}
	}
	return bases, byBase
}

// A Matcher tests paths below one directory, whether or not they exist.
type Matcher struct{ patterns []pattern }

// NewMatcher returns a Matcher for the patterns that apply below dir, and ignores the others.
func NewMatcher(lines []string, dir, home string) Matcher {
	_, byBase := parseAll(lines, dir, home, nil)
	return Matcher{byBase[dir]}
}

// Matches reports whether a pattern matches rel, or a directory that it is in.
func (m Matcher) Matches(rel string, isDir bool) bool {
	return rel != "." && m.patterns != nil && (m.MatchesItself(rel, isDir) || m.Matches(path.Dir(rel), true))
}

func parse(line, base, home string) (string, pattern) {
	var p pattern
	line, p.negated = strings.CutPrefix(line, "!")
	if rest, ok := strings.CutPrefix(line, "~/"); ok {
		base, line = home, "/"+rest
	}
	for strings.HasPrefix(strings.TrimPrefix(line, "/"), "../") {
		base, line = filepath.Dir(base), strings.TrimPrefix(line, "/")[2:]
	}
	line, p.dirOnly = strings.CutSuffix(line, "/")
	if !strings.Contains(line, "/") {
		line = "**/" + line
	}
	if p.glob = strings.TrimPrefix(line, "/"); strings.HasSuffix(p.glob, "/**") {
		p.glob += "/*" // what is inside, and not the directory itself
	}
	p.segments = strings.Split(p.glob, "/")
	return base, p
}

type walker struct {
	Matcher
	base    string
	helpers chan struct{} // limits the goroutines that walk subdirectories
}

func (w *walker) walk(rel string) []string {
	dir := filepath.Join(w.base, rel)
	entries, err := w.list(dir, rel)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return []string{dir}
	}
	var below sync.WaitGroup
	byEntry := make([][]string, len(entries))
	for i, entry := range entries {
		child, isDir := path.Join(rel, entry.Name()), entry.IsDir()
		isLink := entry.Type() == fs.ModeSymlink
		if isLink {
			info, err := os.Stat(filepath.Join(w.base, child))
			isDir = err == nil && info.IsDir()
		}
		if w.MatchesItself(child, isDir) {
			byEntry[i] = []string{filepath.Join(w.base, child)}
		} else if isDir && w.leadsInto(child, !isLink) {
			select {
			case w.helpers <- struct{}{}:
				below.Go(func() {
					byEntry[i] = w.walk(child)
					<-w.helpers
				})
			default:
				byEntry[i] = w.walk(child)
			}
		}
	}
	below.Wait()
	found := slices.Concat(byEntry...)
	// A directory can be listable and yet not enterable.
	if len(found) > 0 {
		if _, err := os.Lstat(dir + "/."); err != nil {
			return []string{dir}
		}
	}
	return found
}

// list returns the entries of dir that might match. Where the patterns have no wildcard, it looks the names
// up directly, which is fast and needs no permission to list the directory.
func (w *walker) list(dir, rel string) ([]fs.DirEntry, error) {
	depth := len(strings.FieldsFunc(rel, func(r rune) bool { return r == '/' }))
	var names []string
	for _, p := range w.patterns {
		prefix := p.segments[:min(depth+1, len(p.segments))]
		if strings.ContainsAny(strings.Join(prefix, ""), `*?[{\`) {
			return os.ReadDir(dir)
		}
		if len(prefix) > depth && !slices.Contains(names, prefix[depth]) {
			names = append(names, prefix[depth])
		}
	}
	var entries []fs.DirEntry
	for _, name := range names {
		if info, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			entries = append(entries, fs.FileInfoToDirEntry(info))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return entries, nil
}

// MatchesItself ignores the directories above rel. The last pattern that applies decides.
func (m Matcher) MatchesItself(rel string, isDir bool) bool {
	for _, p := range slices.Backward(m.patterns) {
		glob, name := p.glob, rel
		if len(p.segments) == 2 && p.segments[0] == "**" {
			glob, name = p.segments[1], path.Base(rel)
		}
		if (isDir || !p.dirOnly) && doublestar.MatchUnvalidated(glob, name) {
			return !p.negated
		}
	}
	return false
}

// leadsInto reports whether a pattern could match below dir. A symbolic link is entered only by a pattern
// without **, so the walk always ends.
func (w *walker) leadsInto(dir string, byAnyDepth bool) bool {
	names := strings.Split(dir, "/")
	for _, p := range slices.Backward(w.patterns) {
		if !p.negated && p.leadsInto(names, byAnyDepth) {
			return true
		}
		// This negation cancels the earlier patterns for everything in the directory.
		if parent, ok := strings.CutSuffix(p.glob, "/**/*"); ok && p.negated && !p.dirOnly && doublestar.MatchUnvalidated(parent, dir) {
			return false
		}
	}
	return false
}

func (p pattern) leadsInto(names []string, byAnyDepth bool) bool {
	for i, segment := range p.segments {
		switch {
		case i == len(names):
			return true
		case segment == "**":
			return byAnyDepth
		case !doublestar.MatchUnvalidated(segment, names[i]):
			return false
		}
	}
	return false
}

// Names reports whether Find would return an absolute path, or a directory above it, if the path existed. It
// does not touch the disk.
func Names(lines []string, dir, home string, granted []string, path string, isDir bool) bool {
	_, byBase := parseAll(lines, dir, home, granted)
	for base, patterns := range byBase {
		if base == "/" {
			base = filepath.VolumeName(path) + string(filepath.Separator)
		}
		if rel, err := filepath.Rel(base, path); err == nil && fspath.Within(path, base) && (Matcher{patterns}).Matches(filepath.ToSlash(rel), isDir) {
			return true
		}
	}
	return false
}
