package protect

import (
	_ "embed"
	"path"
	"slices"
	"strings"
	"sync"
)

// What a protected file is, for people.
const (
	gitHook       = "a git hook"
	gitSettings   = "git's settings"
	gitPointer    = "a pointer to a git directory"
	shellSettings = "a shell's settings for the directory"
	hardLink      = "another name of a protected file"
	byPolicy      = "protected by the policy"
	policyFile    = "postern's policy"
)

// dependencies are directories that package managers fill, which nobody opens as a project.
var dependencies = []string{"node_modules", "site-packages", "vendor"}

// mayMatch is a quick test that passes over nearly every file of a large tree.
func mayMatch(rel string) bool {
	return strings.HasPrefix(rel, ".") || strings.Contains(rel, "/.") || protected().starts(rel[strings.LastIndexByte(rel, '/')+1:])
}

func inWorkTree(rel string, isLink bool) (what, tail string) {
	switch {
	case !mayMatch(rel):
		return "", ""
	case strings.EqualFold(path.Base(rel), ".git"):
		return gitPointer, ".git"
	}
	what, tail = protected().lookUp(rel, isLink)
	if lower := strings.ToLower(rel); path.Base(path.Dir(lower)) == ".direnv" && path.Ext(lower) == ".rc" {
		what, tail = shellSettings, ".direnv/"+path.Base(lower) // nix-direnv sources these
	}
	above := strings.Split(strings.TrimSuffix(strings.ToLower(rel), tail), "/")
	if isInPackage(tail) || slices.ContainsFunc(above, func(name string) bool { return slices.Contains(dependencies, name) }) {
		return "", ""
	}
	return what, tail
}

// isInPackage reports whether a path leads into a package that npm or pip has installed.
func isInPackage(rel string) bool {
	names := strings.Split(rel, "/")
	return slices.ContainsFunc(names[:max(len(names)-2, 0)], func(name string) bool { return name == "node_modules" || name == "site-packages" })
}

// inGitDir says what a path from a git directory is.
func inGitDir(rest string, isLink bool) string {
	rest = strings.ToLower(rest)
	first, _, _ := strings.Cut(rest, "/")
	switch {
	case rest == "config" || rest == "config.worktree":
		return gitSettings
	case rest == "commondir", isLink && (first == "modules" || first == "worktrees"):
		return gitPointer
	case first == "hooks" && !strings.HasSuffix(rest, ".sample"):
		return gitHook
	}
	return ""
}

// anywhereInGitDir is inGitDir for a path that may pass through a submodule's or worktree's own directory.
func anywhereInGitDir(rest string) string {
	for ; rest != ""; _, rest, _ = strings.Cut(rest, "/") {
		if what := inGitDir(rest, false); what != "" {
			return what
		} else if rest == "rebase-merge/git-rebase-todo" {
			return "the steps of a rebase"
		}
	}
	return ""
}

// RunsLater says what a file is if the host may run it, or act on it. For one in
// a git directory, rest is its path from there.
func RunsLater(rel, rest string, inGit bool) string {
	if strings.HasPrefix(rest, "refs/") || strings.HasPrefix(rest, "logs/refs/") {
		return "" // a branch may have any name
	}
	if inGit && rest != "" {
		return anywhereInGitDir(rest)
	}
	if what, _ := inWorkTree(rel, true); what != "" {
		return what
	}
	what, _ := built().lookUp(rel, false)
	return what
}

// ByDefault says what a file is if it is protected without any setting, as far as its path from the workspace tells.
func ByDefault(rel string) string {
	if _, rest, ok := strings.Cut("/"+rel, "/.git/"); ok {
		return RunsLater(rel, rest, true)
	}
	what, _ := inWorkTree(rel, false)
	return what
}

var (
	//go:embed protected.txt
	protectedText string
	//go:embed built.txt
	builtText string

	protected = sync.OnceValue(func() table { return parseTable(protectedText) })
	built     = sync.OnceValue(func() table { return parseTable(builtText) })
)

// A table has the names of a data file, in lower case, by their first elements.
type table map[string][]row

type row struct{ name, what string }

func parseTable(text string) table {
	t, what := table{}, ""
	for line := range strings.Lines(text) {
		if heading, ok := strings.CutPrefix(line, "["); ok {
			what = strings.TrimRight(heading, "]\r\n")
		} else if line[0] != '#' {
			for name := range strings.FieldsSeq(strings.ToLower(line)) {
				first, _, _ := strings.Cut(name, "/")
				t[first] = append(t[first], row{name, what})
			}
		}
	}
	return t
}

// lookUp returns what a path is, and its part from the name that matched. A
// link counts also where it stands in the place of a directory on the way.
func (t table) lookUp(rel string, isLink bool) (what, tail string) {
	// A file system may ignore case.
	for tail = strings.ToLower(rel); tail != ""; {
		first, rest, _ := strings.Cut(tail, "/")
		for _, r := range t[first] {
			if tail == r.name || strings.HasSuffix(r.name, "/") && strings.HasPrefix(tail, r.name) || isLink && strings.HasPrefix(r.name, tail+"/") {
				return r.what, tail
			}
		}
		tail = rest
	}
	return "", ""
}

// PlainNames returns the protected names that are not within a protected directory.
func PlainNames() (names []string) {
	for first, rows := range protected() {
		if rows[0].name == first {
			names = append(names, first)
		}
	}
	return names
}

// starts reports whether a name is the first element of one in the table.
func (t table) starts(name string) bool { return t[strings.ToLower(name)] != nil }
