package fspath

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

func cutDir(path, dir string) (string, bool) {
	if len(path) < len(dir) || !strings.EqualFold(filepath.FromSlash(path[:len(dir)]), filepath.FromSlash(dir)) {
		return path, false
	}
	return path[len(dir):], true
}

func isRoot(dir string) bool { return dir != "" && os.IsPathSeparator(dir[len(dir)-1]) }

// split returns where a path begins, unless it is relative, and its names.
func split(path string) (root string, names []string) {
	path = filepath.FromSlash(path)
	if plain := path[min(len(path), 4):]; len(filepath.VolumeName(path)) == len(`\\?\C:`) && len(filepath.VolumeName(plain)) == len("C:") {
		path = plain
	}
	volume := filepath.VolumeName(path)
	if path = path[len(volume):]; volume != "" || strings.HasPrefix(path, `\`) {
		root = strings.ToUpper(volume) + `\`
	}
	names = strings.Split(path, `\`)
	for i, name := range names {
		// Windows drops dots and spaces from a name's end, and takes what follows a colon for a stream of the same file.
		if name != "." && name != ".." {
			name, _, _ = strings.Cut(name, ":")
			names[i] = strings.TrimRight(name, ". ")
		}
	}
	return root, names
}

// isLink counts junctions too.
func isLink(path string, info fs.FileInfo) bool {
	if info.Mode()&fs.ModeIrregular != 0 {
		_, err := os.Readlink(path)
		return err == nil
	}
	return info.Mode()&fs.ModeSymlink != 0
}
