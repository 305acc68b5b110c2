package project

import "github.com/postern/postern/policy"

// LoadOwn is Load without a postern.hcl that was merely found. The sandbox can
// write that file, and so make it wrong, or take minutes to parse.
func (p *Project) LoadOwn(flags Flags) (*policy.Policy, error) {
	return p.loadWithAdmin(p.layers(flags, func(path string) bool { return path != p.Policy() && mayExist(path) }), flags)
}
