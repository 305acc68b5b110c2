//go:build linux

package privatecopy

import (
	"bytes"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/postern/postern/internal/workspace/changeset"
)

// syncSandboxChange copies out or holds a name that only the sandbox has changed.
func (p *pass) syncSandboxChange(name string, f *file) error {
	at := p.place(name)
	mayLeave := p.mayWriteHost() && !p.store.IsHidden(at)
	isProtected := p.store.IsProtected(at, f.Own.Type == changeset.Link || f.Host.Type == changeset.Link)
	// The bytes that are vetted are the ones that are written, whatever the sandbox does meanwhile.
	if own, ok := p.readOwn(name, f); mayLeave && isProtected && ok {
		if host, ok := p.readHost(name, f); ok && p.store.IsVetted(at, host, own) {
			return p.copyOut(name, f, bytes.NewReader(own.Data))
		}
	}
	if !p.isQuiet(name, f) {
		return nil
	} else if !mayLeave || isProtected {
		return p.hold(name, f, Notice{})
	}
	content, err := p.store.own.content(p.ownPath(name), f.Own.Type)
	if err != nil {
		return errors.Join(ErrChanged, err)
	}
	defer content.Close()
	return p.copyOut(name, f, content)
}

// copyOut writes the sandbox's version to the host, or holds it if the host's file system refuses.
func (p *pass) copyOut(name string, f *file, content io.Reader) error {
	switch err := p.writeHost(name, f, f.Own.Entry, content); {
	case errors.Is(err, ErrChanged):
		return err
	case err != nil:
		return p.hold(name, f, Notice{})
	}
	return p.markInSync(name, f)
}

// hold puts the sandbox's version in the rolling set.
func (p *pass) hold(name string, f *file, n Notice) error {
	set, err := p.rolling()
	if err != nil {
		return err
	}
	n.Change = changeset.Change{Place: p.place(name), Old: f.Base, New: f.Own.Entry, Live: !n.Displaced}
	var content io.Reader
	if own, ok := p.readOwn(name, f); ok {
		content, n.Data = bytes.NewReader(own.Data), own.Data
	} else {
		large, err := p.store.own.content(p.ownPath(name), f.Own.Type)
		if err != nil {
			return err
		}
		defer large.Close()
		content = verify(large, f.Own.Entry)
	}
	if err := set.Put(n.Change, content); err != nil {
		p.unsaved, f.Held = true, nil // the set no longer has the earlier version
		return err
	}
	if p.unsaved = true; !n.isMerge {
		p.notices = append(p.notices, n)
	}
	if n.Displaced {
		return set.Save() // the copy is about to lose it
	}
	f.Held = new(f.Own.Entry)
	p.keepText(name, f)
	return nil
}

// An Adoption is a change that is being moved out of the workspace, where Restored will replace it.
type Adoption struct {
	changeset.Place
	Version, Restored changeset.Version
}

// Adopt writes those changes to the copy, so that the sandbox goes on seeing them. The rolling set must
// already hold them.
func (c *Copy) Adopt(list []Adoption) error {
	r, err := c.lock()
	if err != nil {
		return err
	}
	defer r.dir.Close()
	p := &pass{Copy: c, record: r}
	for _, a := range list {
		name := path.Join(".", strings.TrimPrefix(string(a.Path), string(c.Path)))
		f, e := r.file(name), a.Version.Entry()
		var failure error
		if f.Own, failure = c.store.own.currentState(c.ownPath(name), f.Own, new(int64(MaxRead))); failure == nil && f.Own.Entry == f.Base && f.Base != e {
			failure = p.writeOwn(name, f, e, bytes.NewReader(a.Version.Data))
		}
		if err = errors.Join(err, failure); failure == nil {
			f.Base, f.Text, f.Held = a.Restored.Entry(), a.Restored.Data, &e
		}
	}
	return errors.Join(err, r.save())
}
