//go:build linux

package rootfs

import (
	"slices"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/sandbox/internal/lockdown"
)

// A Fence is a sandbox.Fence.
type Fence struct {
	Dir, NotePath string
	Note          []byte
}

// addFence mounts an empty directory that gets only the mount points below it,
// and is then made read-only. A grant of that directory or a parent has priority.
func (p *planner) addFence() {
	dir := p.Fence.Dir
	if dir != "" && !slices.ContainsFunc(p.wanted, func(s Step) bool {
		return s.Path == dir || s.showsHost() && fspath.Within(dir, s.Path)
	}) {
		p.wanted = append(p.wanted, Step{Kind: tmpfs, Path: dir, Mode: 0o755})
	}
}

// addFenceNote puts the note only in a read-only directory that the sandbox has made up.
func (p *planner) addFenceNote() {
	path := p.Fence.NotePath
	if outer, nested := p.innermost(path); path != "" && (!nested || outer.Kind == tmpfs && !outer.Writable) {
		p.add(Step{Kind: file, Path: path, Data: p.Fence.Note})
		p.plan.Grants = append(p.plan.Grants, lockdown.Grant{Path: path, Access: lockdown.Read})
	}
}
