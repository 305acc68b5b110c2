package project

import (
	"errors"
	"slices"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// CappedIn returns what the admin's layer takes away from a file, were it the
// only other one. contents stand in for it and its lists.
func (p *Project) CappedIn(file policy.File, contents map[string]string) ([]policy.Cap, error) {
	return p.capped(func(c *policy.Config) { c.Files, c.Contents = append(c.Files, file), contents })
}

func (p *Project) capped(add func(*policy.Config)) ([]policy.Cap, error) {
	if !mayExist(adminPolicy) {
		return nil, nil
	}
	c := p.adminAlone()
	add(&c)
	pol, err := p.loadWithAdmin(c, Flags{})
	if err != nil {
		return nil, err
	}
	// What is cited at the admin's own file is a setting of another layer.
	return slices.DeleteFunc(pol.Capped(), func(c policy.Cap) bool { return c.Rule != nil && c.Position.Layer == policy.Admin }), nil
}

// CheckLimit says why the admin's layer keeps a new rule from doing its job,
// if it does. The rule is for one run, or else for a file of the user's.
func (p *Project) CheckLimit(r draft.Rule, forRun bool) error {
	if r.Deny {
		return nil
	}
	// If the admin's file can't be read now, the rule is still capped wherever it is used.
	caps, _ := p.capped(func(c *policy.Config) {
		if forRun {
			c.Answers = r.String()
			return
		}
		c.Files = append(c.Files, policy.File{Layer: policy.User, Path: p.OwnPolicy()})
		c.Contents = map[string]string{p.OwnPolicy(): r.String()}
	})
	for _, c := range caps {
		if c.Rule != nil && (c.Whole || r.Approves != nil) {
			return errors.New("no rule was added: " + textfile.Printable(c.Message))
		}
	}
	return nil
}
