package gitignore

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// A Rule is a line of a file such as .gitignore, with the meaning that git gives it.
// Unlike a policy's pattern, it has no braces and can't name a place outside its directory.
type Rule struct {
	File string // where it is written
	Text string

	dir              string // that it applies below: empty, or ending in a slash
	glob             string
	anchored         bool
	negated, dirOnly bool
}

// Rules are in rising order of precedence.
type Rules []Rule

var escapeBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)

// With returns r followed by the rules of a file, which apply below dir.
func (r Rules) With(file, dir string, content []byte) Rules {
	r = slices.Clip(r)
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\ufeff")) {
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		text := strings.TrimRight(line, " ")
		if strings.HasSuffix(text, `\`) && text != line {
			text += " "
		}
		if text == "" || text[0] == '#' {
			continue
		}
		rule := Rule{File: file, Text: text}
		if dir != "." {
			rule.dir = dir + "/"
		}
		text, rule.negated = strings.CutPrefix(text, "!")
		text, rule.dirOnly = strings.CutSuffix(text, "/")
		rule.anchored = strings.Contains(text, "/")
		if strings.HasSuffix(text, "/**") {
			text += "/*" // what is inside, and not the directory itself
		}
		rule.glob = escapeBraces.Replace(strings.TrimPrefix(text, "/"))
		r = append(r, rule)
	}
	return r
}

// Match returns the rule that ignores a path, if one does. It does not look at the directories
// above: git ignores all that is in an ignored directory, so the caller tests those first.
func (r Rules) Match(rel string, isDir bool) (Rule, bool) {
	for _, rule := range slices.Backward(r) {
		name, below := strings.CutPrefix(rel, rule.dir)
		if !rule.anchored {
			name = path.Base(rel)
		}
		if !below || rule.dirOnly && !isDir {
			continue
		}
		if ok, _ := doublestar.Match(rule.glob, name); ok {
			return rule, !rule.negated
		}
	}
	return Rule{}, false
}
