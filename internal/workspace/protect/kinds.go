package protect

import (
	_ "embed"
	"path"
	"slices"
	"strings"
	"sync"
)

// These say what a protected file is. Messages show them and journals store them, so their spelling is fixed.
const (
	gitHook       = "a git hook"
	gitSettings   = "git's settings"
	gitPointer    = "a pointer to a git directory"
	shellSettings = "a shell's settings for the directory"
	hardLink      = "another name of a protected file"
	byPolicy      = "protected by the policy"
	policyFile    = "postern's policy"
)

// dependencies are the directories that package managers fill. Nobody opens one as a project, so the settings
// in it never run.
var dependencies = []string{"node_modules", "site-packages", "vendor"}

// mayMatch cheaply rules out nearly every file of a large tree.
func mayMatch(rel string) bool {
	return strings.HasPrefix(rel, ".") || strings.Contains(rel, "/.") || protected().starts(rel[strings.LastIndexByte(rel, '/')+1:])
}

// passesProtectedName reports whether a directory's path has a name in it that could protect the files below.
func passesProtectedName(dir string) bool {
	if !mayMatch(dir) {
		return false
	}
	return slices.ContainsFunc(strings.Split(dir, "/"), func(name string) bool { return protected().starts(name) || strings.EqualFold(name, ".direnv") })
}

// inWorkTree says what kind of protected file a path outside any git directory is, or "" if it is none. tail
// is the end of the path, from the protected name on.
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

// inGitDir says what kind of protected file a path relative to a git directory is, or "" if it is none.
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

// RunsLater says what kind of file rel is if the host may later run it or act on it, and otherwise returns
// "". It also knows files that are not protected, such as a Makefile. For a file in a git directory, rest is
// its path from there.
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

// ByDefault says what kind of file rel is if it is protected without any setting, and otherwise returns "".
// It goes only by the path, which is relative to the workspace.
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

// A table holds the names from protected.txt or built.txt, in lower case, indexed by their first path
// element.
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

// lookUp returns what kind of file a path is, and the end of the path from the name that matched. A symbolic
// link also matches if it takes the place of a directory above a listed name.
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

// PlainNames returns the protected names that are a single path element, such as .envrc.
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
