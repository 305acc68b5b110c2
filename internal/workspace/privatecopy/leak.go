//go:build linux

package privatecopy

import (
	"bytes"
	"slices"
	"time"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/workspace/changeset"
)

// revertLeak repairs the race in which the host has replaced a file and the cover is not yet mounted again. A
// sandbox that writes in that moment writes to the host's file, which shows as the same new line on both
// sides at once. revertLeak holds the host's file as it is, and then removes those lines from it.
func (p *pass) revertLeak(name string, f *file) error {
	base, known := f.baseText()
	if p.Kind == Directory || !p.mayWriteHost() || !known || f.Host.Entry == f.Base || f.Own.Entry == f.Base || f.Own.changed < f.Host.changed-int64(time.Second) {
		return nil
	}
	host, hostOK := p.readHost(name, f)
	own, ownOK := p.readOwn(name, f)
	if !hostOK || !ownOK {
		return ErrChanged
	}
	clean := host
	if p.Kind == GitConfig {
		clean.Data = p.withoutSettings(base, host.Data, own.Data)
	} else {
		clean.Data = withoutLines(base, host.Data, own.Data)
	}
	if bytes.Equal(clean.Data, host.Data) {
		return nil
	} else if len(clean.Data) == 0 {
		clean.Data = base
	}
	set, err := p.rolling()
	if err != nil {
		return err
	}
	c := changeset.Change{Place: p.Place, Old: clean.Entry(), New: host.Entry()}
	if err := set.Put(c, bytes.NewReader(host.Data)); err != nil {
		return err
	} else if err := set.Save(); err != nil {
		return err
	}
	p.notices, f.Held = append(p.notices, Notice{Change: c, Data: host.Data, Leaked: true}), nil
	return p.writeHost(name, f, clean.Entry(), bytes.NewReader(clean.Data))
}

// withoutLines returns host less the lines that own has added to base.
func withoutLines(base, host, own []byte) (kept []byte) {
	added := map[string]bool{}
	for line := range bytes.Lines(own) {
		added[string(line)] = len(bytes.Trim(line, " \t\r\n{}[],")) > 0
	}
	for line := range bytes.Lines(base) {
		delete(added, string(line))
	}
	for line := range bytes.Lines(host) {
		if !added[string(line)] {
			kept = append(kept, line...)
		}
	}
	return kept
}

// withoutSettings returns host less the settings that own has added to base, and that could run a program.
func (p *pass) withoutSettings(base, host, own []byte) []byte {
	had, _ := gitconfig.Parse("", base)
	owns, _ := gitconfig.Parse("", own)
	hosts, err := gitconfig.Parse("", host)
	changes := gitconfig.Diff(had, hosts)
	if err != nil || len(changes) > gitconfig.MaxChanges {
		return host
	}
	for _, c := range changes {
		if !c.All(func(s gitconfig.Setting) bool {
			return s.Inert() || slices.Contains(had, s) || !slices.Contains(owns, s)
		}) {
			host = gitconfig.Change{Name: c.Name, New: c.Old}.Apply(host)
		}
	}
	return host
}
