package describe

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// limit lists the admin's limit blocks and what they overrule. Call it after the rules and before the
// settings.
func (l *listing) limit() {
	if l.pol.Limits() != nil {
		l.forgetOverruled()
	}
	for _, b := range l.pol.Limits() {
		l.add("limit", "", "limit: "+b.String(), b.Position())
	}
	for _, c := range l.pol.Capped() {
		i := slices.IndexFunc(l.entries, func(e Entry) bool {
			return c.Rule != nil && e.Layer == c.Position.Layer && e.Kind+"."+e.Name == textfile.Printable(c.Rule.ID())
		})
		if i < 0 {
			l.add("limit", "", c.Message, c.Position)
		} else {
			l.entries[i].Text += mark(c)
		}
	}
}

// forgetOverruled drops the positions of the settings that the admin overrules, so that none is cited as the
// source of a value.
func (l *listing) forgetOverruled() {
	blocks := l.pol.Upstream().Blocks
	for key, items := range l.sources {
		l.sources[key] = slices.DeleteFunc(slices.Clone(items), func(it item) bool {
			switch {
			case it.at.Layer == policy.Admin:
				return false
			case key == "upstream.ca_files" && slices.ContainsFunc(l.pol.Limits(), (*policy.Limit).ForbidsUserRules):
				return true
			case strings.HasPrefix(key, "upstream."):
				return !slices.ContainsFunc(blocks, func(at policy.Position) bool { return at.Layer == it.at.Layer })
			case key == "environment.set":
				return slices.ContainsFunc(items, func(first item) bool { return first.at.Layer == policy.Admin && first.text == it.text })
			case key == "filesystem.home":
				return l.pol.Filesystem().EphemeralHome && it.text != "ephemeral"
			}
			return false
		})
	}
	l.sources["audit.record"] = slices.Concat(l.sources["audit.record"], l.sources["limit.record"])
	l.sources["filesystem.hide"] = slices.Concat(l.sources["limit.hide"], l.sources["filesystem.hide"])
}

func mark(c policy.Cap) string {
	if c.Whole {
		return " (inactive: over the admin's limit)"
	}
	return " (partly inactive: over the admin's limit)"
}
