//go:build unix

package fspath

import (
	"io/fs"
	"path/filepath"
	"strings"
)

func cutDir(path, dir string) (string, bool) { return strings.CutPrefix(path, dir) }

func isRoot(dir string) bool { return dir == "/" }

// split returns where a path begins, unless it is relative, and its names.
func split(path string) (root string, names []string) {
	if filepath.IsAbs(path) {
		root = "/"
	}
	return root, strings.Split(path, "/")
}

func isLink(_ string, info fs.FileInfo) bool { return info.Mode()&fs.ModeSymlink != 0 }
