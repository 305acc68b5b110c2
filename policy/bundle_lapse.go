package policy

import (
	"slices"
	"time"

	"github.com/postern/postern/policy/internal/shell"
)

// endGrants makes what the text has granted since before end with its bundle's grants.
func (f *fileLoader) endGrants(before *Policy) {
	p := f.policy
	end := f.under.Lapses()
	if f.under.Disowned {
		end = time.Now().Round(0)
	}
	for _, r := range p.grants[len(before.grants):] {
		if !end.IsZero() && (r.expires.IsZero() || end.Before(r.expires)) {
			r.expires, r.summary = end, r.summary+"; until its bundle lapses at "+inUTC(end)
		}
	}
	if !f.under.Lapsed {
		return
	}
	// The modes are listed from the strictest.
	if was, _ := before.Mode(); slices.Index(modes, string(p.mode)) > slices.Index(modes, string(was)) {
		p.mode, p.modeAt = before.mode, before.modeAt
	}
	p.filesystem.Read, p.filesystem.Write, p.filesystem.Sockets = before.filesystem.Read, before.filesystem.Write, before.filesystem.Sockets
	p.filesystem.Unprotect, p.filesystem.Reveal = before.filesystem.Unprotect, before.filesystem.Reveal
	p.filesystem.EphemeralHome = p.filesystem.EphemeralHome || before.filesystem.EphemeralHome
	p.filesystem.ReadOnly = p.filesystem.ReadOnly || before.filesystem.ReadOnly
	p.environment.Pass, p.dns.Forward, p.upstream.addresses = before.environment.Pass, before.dns.Forward, before.upstream.addresses
	// The entries stay and match nothing, since an empty list would allow every command.
	for i, r := range p.commands.allow {
		if r.Position.File == f.at(0).File {
			p.commands.allow[i].pattern = shell.Pattern{}
		}
	}
}

// outlasts reports whether s's grants end no sooner than other's.
func (s *Subscription) outlasts(other *Subscription) bool {
	return other.Lapsed || !s.Lapsed && (s.Lapses().IsZero() || !other.Lapses().IsZero() && !s.Lapses().Before(other.Lapses()))
}
