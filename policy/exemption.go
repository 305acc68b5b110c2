package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/policy/internal/hclfile"
)

// readExemptions reads unprotect or reveal, whose patterns exempt files in the workspace from a built-in
// safeguard.
func (f *fileLoader) readExemptions(v hclfile.Value) []string {
	for _, item := range v.RawList() {
		if path := strings.TrimLeft(item.Text, "!/"); strings.HasPrefix(path, "~/") || strings.HasPrefix(path, "../") {
			f.Fail(item.Line, v.Key+" applies only within the workspace; write the path from there, or use read or write for a path outside it")
		}
	}
	return f.readPatterns(v)
}

// readExemptionLimit reads unprotect or reveal in a limit block.
func (f *fileLoader) readExemptionLimit(v hclfile.Value) []string {
	for _, item := range v.RawList() {
		if isException(item.Text) {
			f.Fail(item.Line, "a limit's "+v.Key+" takes no exceptions; list less, or add the exception to hide or protect in a filesystem block")
		}
	}
	return f.readExemptions(v)
}

// capExemptions returns lists without the non-admin patterns that could match more than the limit allows.
func (c *limitSet) capExemptions(key string, lists, admins [][]string, limit func(*limitBlock) []string) [][]string {
	overLimit := func(pattern string) bool {
		b := c.denies(limit, func(listed []string) bool { return includes(listed, pattern) })
		if b == nil || isException(pattern) {
			return false
		}
		c.ignore(Position{}, fmt.Sprintf("%s %q", key, pattern), b, leavesItOut)
		return true
	}
	var kept [][]string
	for _, patterns := range lists {
		if !slices.ContainsFunc(admins, func(own []string) bool { return slices.Equal(own, patterns) }) {
			patterns = slices.DeleteFunc(slices.Clone(patterns), overLimit)
		}
		if slices.ContainsFunc(patterns, func(pattern string) bool { return !isException(pattern) }) {
			kept = append(kept, patterns)
		}
	}
	return kept
}

func isException(pattern string) bool { return strings.HasPrefix(pattern, "!") }

// includes reports whether the patterns of limit, which has no exceptions,
// surely match every path that pattern does.
func includes(limit []string, pattern string) bool {
	if slices.Contains(limit, pattern) {
		return true
	}
	path, isDir := strings.CutSuffix(pattern, "/")
	if !strings.Contains(path, "/") {
		return false // A pattern with no slash matches at any depth.
	}
	// All that a wildcard can match lies in the directory before it.
	if i := strings.IndexAny(path, `*?[{\`); i >= 0 {
		path, isDir = path[:max(0, strings.LastIndexByte(path[:i], '/'))], true
	}
	path = strings.TrimPrefix(path, "/")
	return path != "" && gitignore.NewMatcher(limit, "/workspace", "").Matches(path, isDir)
}
