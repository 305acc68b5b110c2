package gitignore

import (
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/util/fspath"
)

// Names reports whether Find would return an absolute path, or a directory that
// it is in, if it existed. It does not look at the disk.
func Names(lines []string, dir, home string, granted []string, path string, isDir bool) bool {
	byBase := map[string][]pattern{}
	for _, line := range lines {
		base, p := parse(line, dir, home)
		byBase[base] = append(byBase[base], p)
		isPlain := len(p.segments) > 1 && !strings.ContainsAny(p.glob, "*?[{")
		if base == dir && strings.HasPrefix(strings.TrimPrefix(line, "!"), "/") && (isPlain || fspath.WithinAny("/"+p.glob, granted)) {
			byBase["/"] = append(byBase["/"], p)
		}
	}
	for base, patterns := range byBase {
		if base == "/" {
			base = filepath.VolumeName(path) + string(filepath.Separator)
		}
		if rel, err := filepath.Rel(base, path); err == nil && fspath.Within(path, base) && (Matcher{walker{patterns: patterns}}).Matches(filepath.ToSlash(rel), isDir) {
			return true
		}
	}
	return false
}
