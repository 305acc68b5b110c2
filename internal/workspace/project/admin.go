package project

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// AdminFiles returns the admin's layer, unchecked, for a policy that nothing is run with.
func AdminFiles() []policy.File {
	if !mayExist(adminPolicy) {
		return nil
	}
	return []policy.File{{Layer: policy.Admin, Path: adminPolicy}}
}

// loadWithAdmin is load, but refuses an admin's file or list that anyone but root could have written.
func (p *Project) loadWithAdmin(c policy.Config, flags Flags) (*policy.Policy, error) {
	if len(c.Files) == 0 || c.Files[0].Path != adminPolicy {
		return p.load(c, flags)
	}
	if err := checkRootOnly(adminPolicy); err != nil {
		return nil, err
	}
	pol, err := p.load(c, flags)
	if err != nil {
		return nil, err
	}
	for path, text := range documentAt(pol, adminPolicy).Contents {
		if err := checkRootOnly(path); err != nil {
			return nil, err
		}
		// What is read after the check is root's. What was read before must be the same.
		if raw, err := textfile.Read(path, int64(len(text))); err != nil || string(raw) != text {
			return nil, fmt.Errorf("the admin's policy is refused: %s changed while it was read; try again", path)
		}
	}
	return pol, nil
}

// readAdmin returns the admin's file and lists by path, for a reload. If they
// are refused or have a mistake, it returns those of the running policy.
func (p *Project) readAdmin(running *policy.Policy) (map[string]string, error) {
	if !mayExist(adminPolicy) {
		return nil, nil
	}
	c := p.adminAlone()
	c.Running = running
	pol, err := p.loadWithAdmin(c, Flags{})
	if err != nil {
		pol = running
	}
	return documentAt(pol, adminPolicy).Contents, err
}

// adminAlone reads none of the user's files, one of which the sandbox could make take minutes.
func (p *Project) adminAlone() policy.Config {
	return p.config([]policy.File{{Layer: policy.Admin, Path: adminPolicy}}, func() []string { return nil })
}

func documentAt(pol *policy.Policy, path string) policy.Document {
	for _, doc := range pol.Documents() {
		if doc.Path == path {
			return doc
		}
	}
	return policy.Document{}
}

// checkRootOnly looks at a file, and at each directory and link on the way to it.
func checkRootOnly(path string) error {
	route, err := fspath.Resolve(path)
	steps := append([]string{route.Real}, route.Left()...)
	for _, link := range route.Links {
		steps = append(steps, link.Path)
	}
	for _, step := range steps {
		// The owner of / can replace postern itself.
		for ; err == nil && step != filepath.Dir(step); step = filepath.Dir(step) {
			err = checkStep(step)
		}
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("can't read %s: %w\n  an admin must make it readable for every user", pathErr.Path, pathErr.Err)
	}
	if err != nil {
		return fmt.Errorf("the admin's policy is refused: %w", err)
	}
	return nil
}
