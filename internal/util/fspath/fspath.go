// Package fspath resolves file paths, and tells whether someone who can write to certain directories could
// redirect them.
package fspath

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/postern/postern/internal/util/mounts"
)

// maxLinks is the kernel's own limit on links followed in one look-up.
const maxLinks = 40

// Within reports whether path is dir or lies below it. Both must be clean.
func Within(path, dir string) bool {
	rest, ok := cutDir(path, dir)
	return ok && (rest == "" || os.IsPathSeparator(rest[0]) || isRoot(dir))
}

// Below returns the rest of a clean path that lies below dir, with slashes.
func Below(path, dir string) (string, bool) {
	rest, ok := cutDir(path, dir+string(filepath.Separator))
	return filepath.ToSlash(rest), ok
}

// Ancestors yields a clean path, and then each directory above it.
func Ancestors(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for below := ""; path != below && yield(path); {
			below, path = path, filepath.Dir(path)
		}
	}
}

// WithinAny reports whether path is within one of dirs.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}

// Abbreviate writes a path below home with a leading ~.
func Abbreviate(path, home string) string {
	if home != "" && !isRoot(home) && Within(path, home) {
		return "~" + filepath.ToSlash(path[len(home):])
	}
	return path
}

// AtRoot returns an absolute path with the given name, for a file that exists only in memory.
func AtRoot(name string) string {
	path, _ := filepath.Abs("/" + name)
	return path
}

// A Link is a symbolic link: where it is, and what it holds.
type Link struct{ Path, Target string }

// A Route records how a path was resolved.
type Route struct {
	Real   string // Real has no symbolic links. If the file is missing, it is where the file would be.
	Links  []Link // Links are the symbolic links that were followed.
	Exists bool
	IsDir  bool
	left   []string // directories entered and then left by ".."
}

// Resolve follows an absolute path. A missing file is no error.
func Resolve(path string) (Route, error) {
	if route, ok := resolveDirect(path); ok {
		return route, nil
	}
	return resolveByName(path)
}

// resolveByName follows a path one name at a time.
func resolveByName(path string) (Route, error) {
	root, todo := split(path)
	route := Route{Real: cmp.Or(root, string(filepath.Separator)), Exists: true, IsDir: true}
	for len(todo) > 0 {
		name := todo[0]
		todo = todo[1:]
		if name == "" || name == "." {
			continue
		}
		if name == ".." {
			route.left = append(route.left, route.Real)
		}
		next := filepath.Join(route.Real, name)
		info, err := os.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
			route.Real, route.Exists, route.IsDir = next, false, false
		case err != nil:
			return Route{}, err
		case !isLink(next, info):
			route.Real, route.IsDir = spelled(next, info), info.IsDir()
		case len(route.Links) == maxLinks:
			return Route{}, &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
		default:
			target, err := os.Readlink(next)
			if err != nil {
				return Route{}, err
			}
			route.Links = append(route.Links, Link{spelled(next, info), target})
			root, names := split(target)
			if root == `\` { // of the link's own drive
				root = filepath.VolumeName(next) + root
			}
			route.Real, todo = cmp.Or(root, route.Real), append(names, todo...)
		}
	}
	return route, nil
}

// Redirectable reports whether someone who can write within dirs could make the path lead elsewhere, by
// changing a link or a directory on the way.
func (r Route) Redirectable(dirs ...string) bool {
	return slices.ContainsFunc(r.Links, func(l Link) bool { return WithinAny(l.Path, dirs) }) ||
		slices.ContainsFunc(r.left, func(dir string) bool { return WithinAny(filepath.Dir(dir), dirs) })
}

// Touches reports whether someone who can write within dirs can change the file at the path, or redirect the
// path.
func (r Route) Touches(dirs ...string) bool {
	return WithinAny(r.Real, dirs) || r.Redirectable(dirs...)
}

// Left returns the directories that the route enters and then leaves by "..".
func (r Route) Left() []string { return slices.Clone(r.left) }

// Real returns path as an absolute path with no symbolic links in it. The file need not exist.
func Real(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	route, err := Resolve(path)
	return route.Real, err
}

// InReach reports whether someone who can write within the writable directories
// controls what is found at path. A path that can't be resolved counts as in reach.
func InReach(path string, writable []string) bool {
	route, err := Resolve(path)
	return err != nil || route.Touches(writable...)
}

// WithLinks returns the real path of a file, followed by each symbolic link on the way to it.
func WithLinks(path string) []string {
	route, err := Resolve(path)
	if err != nil {
		return []string{path}
	}
	paths := []string{route.Real}
	for _, link := range route.Links {
		paths = append(paths, link.Path)
	}
	return paths
}

// IsProgram reports whether path leads to a regular file that has an execute bit. A file on a network
// mount that does not answer is none.
func IsProgram(path string) bool {
	if !mounts.Answers(path) {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// ReadNoLinks reads a regular file of at most maxSize bytes. It fails if any part of
// path is a symbolic link, so a running sandbox can't redirect it to another file.
// The result has spare capacity, so that appending a certificate does not copy it.
func ReadNoLinks(path string, maxSize int64) ([]byte, error) {
	const spare = 4 << 10
	f, err := openNoLinks(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSize {
		return nil, errors.New("not a regular file, or too large")
	}
	data := make([]byte, info.Size(), info.Size()+spare)
	_, err = io.ReadFull(f, data)
	return data, err
}
