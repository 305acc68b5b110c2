package project

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/fspath"
)

// scratchDirs are writable in a sandbox, and their content is discarded when it ends.
var scratchDirs = []string{"/tmp", "/var/tmp", "/dev/shm", "/run"}

// toolDirs are the directories without a dot that tools make in a home for their own use.
var toolDirs = []string{
	"go", "sdk", "node_modules", "snap", "perl5", "R", "miniconda3", "miniforge3", "anaconda3", "micromamba",
	"nltk_data", "scikit_learn_data", "seaborn-data", "tensorflow_datasets",
}

// IsToolData reports whether a name at the top of a home is for settings or
// caches, and so belongs in the private home.
func IsToolData(name string) bool {
	return strings.HasPrefix(name, ".") || slices.Contains(toolDirs, name)
}

// Fence returns the outermost parent of the workspace that a sandbox must mount read-only. Otherwise a write
// beside the workspace would seem to succeed, but land in the private home or /tmp. It returns "" if the
// parents are read-only anyway, or if tools need to write to the nearest one.
func (p *Project) Fence() string {
	for _, base := range append([]string{p.realHome}, scratchDirs...) {
		rel, ok := fspath.Below(p.Root, base)
		if !ok {
			continue
		}
		names, depth := strings.Split(rel, "/"), 1
		if base == p.realHome && strings.HasPrefix(rel, ".") {
			depth = 3 // every tool shares ~/.config and ~/.local/share
		} else if base == p.realHome && IsToolData(names[0]) {
			depth = 2 // ~/go/src, and not ~/go
		}
		if len(names) <= depth {
			return ""
		}
		return filepath.Join(base, filepath.Join(names[:depth]...))
	}
	return ""
}

// IsSandboxOwn reports whether path is in the sandbox's private home or scratch space, where it can write
// without a grant. path must be free of symbolic links.
func (p *Project) IsSandboxOwn(path string) bool {
	fence := p.Fence()
	if fence == "" || !fspath.Within(path, fence) {
		return fspath.Within(path, p.realHome) || fspath.WithinAny(path, scratchDirs)
	}
	return fspath.Within(path, p.realHome) && fspath.Within(p.realHome, fence)
}

// IsBesideInHome reports whether the workspace is directly in the home directory and path is in one of the
// user's other files there. No mount can refuse a write to those and still let tools create their dotfiles.
func (p *Project) IsBesideInHome(path string) bool {
	rel, ok := fspath.Below(path, p.realHome)
	top, _, _ := strings.Cut(rel, "/")
	return ok && filepath.Dir(p.Root) == p.realHome && !IsToolData(top)
}
