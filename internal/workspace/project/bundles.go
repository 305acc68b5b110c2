package project

import (
	"errors"
	"fmt"
	"slices"

	"aead.dev/minisign"

	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/rules/subscribe"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy"
)

// currentBundle is a policy.Config.Bundle that returns the last good copy that was fetched.
func (p *Project) currentBundle(s policy.Subscription) (*policy.Bundle, error) {
	current, err := subscribe.For(p.StateDir, s).Current()
	if err != nil {
		return nil, err
	}
	return current.ForPolicy(), nil
}

// LoadAdminDraft loads a file by itself as the admin's policy. Only an installed policy fetches bundles, so the draft
// borrows the admin's or the user's copy if its own keys accept that, and otherwise goes without the bundle.
func (p *Project) LoadAdminDraft(file string) (*policy.Policy, error) {
	c := p.Config(policy.File{Layer: policy.Admin, Path: p.Abs(file)})
	c.Bundle = func(s policy.Subscription) (b *policy.Bundle, _ error) {
		for _, subscriber := range []string{adminPolicy, p.UserPolicy()} {
			if s.At.Path = subscriber; b == nil {
				b, _ = p.currentBundle(s)
			}
		}
		return b, nil
	}
	return policy.Load(c)
}

// LoadBundle loads a bundle by itself in a layer, with some of its presets.
func (p *Project) LoadBundle(layer policy.Layer, name string, b *policy.Bundle, presets ...string) (*policy.Policy, error) {
	path := fspath.AtRoot("bundle")
	c := p.Config(policy.File{Layer: layer, Path: path})
	c.Contents = map[string]string{path: fmt.Sprintf("bundle %q {\nurl = \"file:///\"\npublic_keys = [%q]\n}", name, minisign.PublicKey{})}
	c.Bundle = func(policy.Subscription) (*policy.Bundle, error) { return b, nil }
	for _, preset := range presets {
		c.Use = append(c.Use, name+"/"+preset)
	}
	pol, err := policy.Load(c)
	if problems, ok := errors.AsType[policy.Problems](err); ok {
		for i, problem := range problems {
			// The user wrote neither the block above nor the flag, so the problem is reported for the bundle.
			if problem.Position.Path == path || problem.Position.Layer == policy.Flags && problem.Position.Line == 0 {
				problems[i].Position, problems[i].Source = policy.Position{File: origin.Bundle.Named(name)}, ""
			}
		}
	}
	return pol, err
}

// CheckNewCopy refuses a newly fetched bundle that can't be loaded, or that would break the file that
// subscribes to it. Later layers are not considered, so that no user can hold back the admin's bundle.
func (p *Project) CheckNewCopy(subscribers *policy.Policy, s policy.Subscription, next *policy.Bundle) error {
	if _, err := p.LoadBundle(s.At.Layer, s.Name, next); err != nil {
		return err
	}
	var files []policy.File
	for _, doc := range subscribers.Documents() {
		if files = append(files, doc.File); doc.Path == s.At.Path {
			break
		}
	}
	c := p.Config(files...)
	c.Preset = emptyPreset
	load := func(b *policy.Bundle) error {
		c.Bundle = func(other policy.Subscription) (*policy.Bundle, error) {
			if other.Name == s.Name {
				return b, nil
			}
			kept, _ := p.currentBundle(other)
			return kept, nil
		}
		_, err := policy.Load(c)
		return err
	}
	err := load(next)
	if err == nil {
		return nil
	}
	// The new copy is refused only if the old one still works.
	if kept, missing := p.currentBundle(s); missing == nil && load(kept) == nil {
		return err
	}
	return nil
}

// Subscribers returns the admin's and the user's layers, for their bundle blocks and upstream settings. An
// invalid or untrusted file is skipped and reported in problems, so that it does not stop the other files'
// bundles from being fetched.
func (p *Project) Subscribers() (pol *policy.Policy, problems error) {
	pol = new(policy.Policy)
	var good []policy.File
	for _, file := range p.layers(Flags{}, mayExist).Files {
		if file.Layer == policy.Project {
			continue
		}
		files := append(slices.Clip(good), file)
		next, err := p.loadSubscribers(files)
		if err == nil {
			err = p.checkSubscriber(next)
		}
		if err != nil {
			problems = errors.Join(problems, err)
			continue
		}
		pol, good = next, files
	}
	return pol, problems
}

// loadSubscribers loads the files, and leaves out any bundle that is missing or unusable.
func (p *Project) loadSubscribers(files []policy.File) (*policy.Policy, error) {
	c := p.Config(files...)
	c.Preset = emptyPreset
	c.Bundle = func(s policy.Subscription) (*policy.Bundle, error) {
		b, _ := p.currentBundle(s)
		return b, nil
	}
	if pol, err := p.loadWithAdmin(c, Flags{}); err == nil {
		return pol, nil
	}
	c.Bundle = func(policy.Subscription) (*policy.Bundle, error) { return nil, nil } //nolint:nilnil // as Config.Bundle has it
	return p.loadWithAdmin(c, Flags{})
}

// checkSubscriber keeps a sandbox from choosing what postern fetches.
func (p *Project) checkSubscriber(pol *policy.Policy) error {
	writable, err := p.Writable(pol)
	if err != nil {
		return err
	}
	docs := pol.Documents()
	doc := docs[len(docs)-1]
	if doc.Layer == policy.Admin {
		return nil
	}
	exposed := p.HasHadSandbox() && p.Exposed(doc, writable)
	if exposed {
		if err := p.CheckSources(pol, doc); err != nil {
			return err
		}
	}
	return p.checkDigest(doc, exposed)
}
