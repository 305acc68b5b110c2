package snapshot

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/util/textfile"
)

// A configRepair is what is appended to a repository's settings.
type configRepair struct {
	added []gitconfig.Setting
	// omitted are the keys that could run a program. The snapshot can't tell whether a sandbox wrote them.
	omitted []string
}

// planConfig restores the settings if they are gone, and only the remotes and branches if git init has written new ones.
func planConfig(then, now *repository) (c configRepair) {
	isRemote := func(s gitconfig.Setting) bool { return s.Section == "remote" && s.Subsection != "" }
	if slices.ContainsFunc(now.Config, isRemote) {
		return c
	}
	for _, s := range then.Config {
		switch {
		case now.Config != nil && (!isRemote(s) && s.Section != "branch" || slices.Contains(now.Config, s)):
		case s.Inert() || s.Key() == "core.worktree" && ownsWorkTree(then.Dir, s.Value):
			c.added = append(c.added, s)
		case !slices.Contains(c.omitted, s.Key()):
			c.omitted = append(c.omitted, s.Key())
		}
	}
	return c
}

// ownsWorkTree reports whether a submodule's work tree has a .git file that names gitDir.
func ownsWorkTree(gitDir, workTree string) bool {
	return pointsTo(filepath.Join(absolute(gitDir, workTree), ".git"), gitDir)
}

// pointsTo reports whether a .git file names gitDir.
func pointsTo(pointer, gitDir string) bool {
	text, _ := textfile.Read(pointer, maxSmallFile)
	target, ok := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: ")
	return ok && absolute(filepath.Dir(pointer), target) == gitDir
}
