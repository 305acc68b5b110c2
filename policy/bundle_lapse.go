package policy

import (
	"time"

	"github.com/postern/postern/policy/internal/shell"
)

// endGrants ties what the current file has granted to the lifetime of its bundle. Rules get an expiry time,
// and if the bundle has already lapsed, all other grants are rolled back to before.
func (f *fileLoader) endGrants(before *Policy) {
	p := f.policy
	end := f.expiresWith.Lapses()
	if f.expiresWith.disowned {
		end = time.Now().Round(0)
	}
	for _, r := range p.grants[len(before.grants):] {
		if !end.IsZero() && (r.expires.IsZero() || end.Before(r.expires)) {
			r.expires, r.summary = end, r.summary+"; until its bundle lapses at "+inUTC(end)
		}
	}
	if !f.expiresWith.Lapsed {
		return
	}
	if p.mode.looserThan(before.mode) {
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
