package gitconfig

import (
	"slices"
	"strings"
)

// bookkeeping lists the keys that git and its usual companions write to a
// repository's settings by themselves, and that name no program.
const bookkeeping = "core.repositoryformatversion core.bare core.logallrefupdates core.sparsecheckout core.sparsecheckoutcone " +
	"core.untrackedcache core.sharedrepository index.sparse index.version commit.gpgsign tag.gpgsign receive.denynonfastforwards " +
	"extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.partialclone extensions.relativeworktrees " +
	"remote.*.fetch remote.*.push remote.*.tagopt remote.*.mirror remote.*.prune remote.*.promisor remote.*.partialclonefilter remote.*.gh-resolved " +
	"branch.*.merge branch.*.rebase branch.*.description branch.*.vscode-merge-base branch.*.gh-merge-base " +
	"submodule.active submodule.*.active submodule.*.branch submodule.*.ignore lfs.repositoryformatversion lfs.*.access lfs.*.locksverify"

// Inert reports whether s, in a repository's own settings, is known not to make git run a program.
func (s Setting) Inert() bool {
	switch s.Key() {
	case "remote.*.url", "remote.*.pushurl", "submodule.*.url", "branch.*.remote", "branch.*.pushremote", "remote.pushdefault":
		return isPlainRemote(s.Value)
	case "submodule.*.update":
		return slices.Contains([]string{"checkout", "rebase", "merge", "none"}, s.Value)
	case "help.autocorrect", "url.*.insteadof", "url.*.pushinsteadof":
		return false
	}
	// An alias such as "rebase -x …" needs no shell.
	return s.Section != "alias" && s.Harmless() || slices.Contains(strings.Fields(bookkeeping), s.Key())
}

// IsBookkeeping reports whether git changes or removes a setting in the course of ordinary work, as when a branch is deleted.
func (s Setting) IsBookkeeping() bool {
	return s.Subsection != "" && (s.Section == "branch" || s.Section == "submodule") || slices.Contains([]string{"extensions", "index", "lfs"}, s.Section) ||
		s.Section == "core" && (s.Name == "repositoryformatversion" || s.Name == "worktree" || strings.HasPrefix(s.Name, "sparsecheckout"))
}

// isPlainRemote refuses an option, and the forms that choose a helper program.
func isPlainRemote(url string) bool {
	scheme, _, hasScheme := strings.Cut(url, "://")
	helper, _, hasHelper := strings.Cut(url, "::")
	return !strings.HasPrefix(url, "-") && (!hasHelper || strings.Contains(helper, "[")) &&
		(!hasScheme || slices.Contains([]string{"https", "http", "ssh", "git", "file"}, scheme))
}
