package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/ignore"
	"github.com/postern/postern/policy/internal/hclfile"
)

func (f *fileLoader) readUnprotect(v hclfile.Value) []string {
	for _, item := range v.List() {
		if path := strings.TrimLeft(item.Text, "!/"); strings.HasPrefix(path, "~/") || strings.HasPrefix(path, "../") {
			f.Fail(item.Line, "unprotect applies only within the workspace; write the path from there, or use write for a path outside it")
		}
	}
	return f.readPatterns(v)
}

// readUnprotectLimit never returns nil, because an empty list allows nothing.
func (f *fileLoader) readUnprotectLimit(v hclfile.Value) []string {
	for _, item := range v.List() {
		if strings.HasPrefix(item.Text, "!") {
			f.Fail(item.Line, "a limit's unprotect takes no exceptions; list less, or add the exception to protect in a filesystem block")
		}
	}
	return append([]string{}, f.readUnprotect(v)...)
}

// capUnprotect drops the patterns of other layers that could match more than the limit lists.
func (p *Policy) capUnprotect() {
	c := &p.limits
	listed := c.first(func(b *Limit) bool { return b.unprotect != nil }) != nil
	overLimit := func(pattern string) bool {
		b := c.first(func(b *Limit) bool {
			return b.unprotect != nil && !includes(b.unprotect, pattern) || !listed && b.noRules
		})
		if b == nil || isException(pattern) {
			return false
		}
		c.ignore(Position{}, fmt.Sprintf("unprotect %q", pattern), b, leavesItOut)
		return true
	}
	var kept [][]string
	for _, patterns := range p.filesystem.Unprotect {
		if !slices.ContainsFunc(c.admin.unprotect, func(admins []string) bool { return slices.Equal(admins, patterns) }) {
			patterns = slices.DeleteFunc(slices.Clone(patterns), overLimit)
		}
		if slices.ContainsFunc(patterns, func(pattern string) bool { return !isException(pattern) }) {
			kept = append(kept, patterns)
		}
	}
	p.filesystem.Unprotect = kept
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
		return false // it matches at any depth
	}
	// All that a wildcard can match lies in the directory before it.
	if i := strings.IndexAny(path, `*?[{\`); i >= 0 {
		path, isDir = path[:max(0, strings.LastIndexByte(path[:i], '/'))], true
	}
	path = strings.TrimPrefix(path, "/")
	return path != "" && ignore.NewMatcher(limit, "/workspace", "").Matches(path, isDir)
}
