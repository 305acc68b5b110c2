package gitconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/postern/postern/internal/util/fspath"
)

const (
	maxIncludeDepth = 10 // git's own
	// maxFiles ends includes that multiply within that depth.
	maxFiles = 200
)

// A Loader reads settings files and the files that they include. Its first four fields are what an includeIf
// condition can test.
type Loader struct {
	Home    string
	GitDirs []string // the ways to spell the repository's git directory
	Branch  string
	Remotes []string // URLs

	// Visit gets each setting in order, with the files that led to it. The
	// last of those holds it.
	Visit func(s Setting, files []string)

	count int
}

// Load reads path, which may be missing, and goes on after an error in an included file.
func (l *Loader) Load(path string) error { return l.load([]string{path}) }

func (l *Loader) load(files []string) error {
	path := files[len(files)-1]
	if l.count++; len(files) > maxIncludeDepth+1 || l.count > maxFiles {
		return fmt.Errorf("%s: too many includes; does one include itself?", path)
	}
	settings, err := ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || path == os.DevNull {
		return nil
	}
	for _, s := range settings {
		l.Visit(s, files)
		if s.Key() == "include.path" || s.Key() == "includeif.*.path" && l.holds(s.Subsection, path) {
			if includeErr := l.load(append(slices.Clip(files), Path(s.Value, l.Home, filepath.Dir(path)))); err == nil {
				err = includeErr
			}
		}
	}
	return err
}

// Path returns the file that a value names. A relative one starts at dir. The
// result is not cleaned, since ".." may follow a link.
func Path(value, home, dir string) string {
	if rest, ok := strings.CutPrefix(value, "~/"); ok {
		return home + "/" + rest
	} else if filepath.IsAbs(value) {
		return value
	}
	return dir + "/" + value
}

// holds evaluates the condition of an includeIf in file.
func (l *Loader) holds(condition, file string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(pattern, "/") && kind != "hasconfig" {
		pattern += "**"
	}
	switch kind {
	case "onbranch":
		return l.Branch != "" && match(pattern, l.Branch)
	case "hasconfig":
		pattern, ok := strings.CutPrefix(pattern, "remote.*.url:")
		return ok && slices.ContainsFunc(l.Remotes, func(url string) bool { return match(pattern, url) })
	case "gitdir", "gitdir/i":
		pattern = l.anchor(pattern, file)
		return slices.ContainsFunc(l.GitDirs, func(dir string) bool {
			return match(pattern, dir) || kind == "gitdir/i" && match(strings.ToLower(pattern), strings.ToLower(dir))
		})
	}
	return false
}

// anchor makes a gitdir pattern match whole paths.
func (l *Loader) anchor(pattern, file string) string {
	switch first, rest, _ := strings.Cut(pattern, "/"); first {
	case "":
		return pattern
	case "~":
		home, _ := fspath.Resolve(l.Home)
		return Literal(home.Real) + "/" + rest
	case ".":
		route, _ := fspath.Resolve(file)
		return Literal(filepath.Dir(route.Real)) + "/" + rest
	}
	return "**/" + pattern
}

// match is git's wildmatch, which has no braces, and in which "a/**" is not "a".
func match(pattern, name string) bool {
	if strings.HasSuffix(pattern, "/**") {
		pattern += "/*"
	}
	ok, _ := doublestar.Match(strings.NewReplacer("{", `\{`, "}", `\}`).Replace(pattern), name)
	return ok
}

// Literal returns a git pattern that matches path. A pattern can't contain a line end, so "?" takes the place
// of one.
func Literal(path string) string {
	return strings.NewReplacer("*", `\*`, "?", `\?`, "[", `\[`, `\`, `\\`, " ", `\ `, "\n", "?", "\r", "?").Replace(path)
}
