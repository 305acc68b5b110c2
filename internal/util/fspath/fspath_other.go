//go:build !linux

package fspath

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// openNoLinks always fails here. Only the sandbox needs it, and that needs Linux.
func openNoLinks(string) (*os.File, error) { return nil, errors.ErrUnsupported }

// resolveDirect resolves nothing here, because each name's spelling must be looked up.
func resolveDirect(string) (route Route, ok bool) { return Route{}, false }

// spelled returns path with its last name as the directory lists it. These systems also find a file under
// another case, Unicode form or short name, which no pattern would match.
func spelled(path string, info fs.FileInfo) string {
	dir, name := filepath.Split(path)
	entries, _ := os.ReadDir(dir)
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name }) {
		return path
	}
	for _, e := range entries {
		if other, err := os.Lstat(dir + e.Name()); err == nil && os.SameFile(info, other) {
			if path = dir + e.Name(); strings.EqualFold(e.Name(), name) {
				break // before any hard link of it
			}
		}
	}
	return path
}
