package policy

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy/internal/hclfile"
)

// A grant is one entry of read, write or pass.
type grant struct{ key, value string }

// noteGrants remembers where entries are written, since the policy merges them into one list.
// The first place counts, unless a later one is the admin's.
func (f *fileLoader) noteGrants(key string, line int, values []string) []string {
	c := &f.policy.limits
	for _, value := range values {
		_, known := c.origins[grant{key, value}]
		if lapsed := f.under != nil && f.under.Lapsed; !lapsed && (!known || f.doc.Layer == Admin) {
			c.origins[grant{key, value}] = f.at(line)
		}
	}
	return values
}

// readSandboxLimit reads the keys that cap what a sandbox gets of the host. A
// list that is present is never nil, because an empty list allows nothing.
func (f *fileLoader) readSandboxLimit(l *Limit, b *hclfile.Block) {
	for _, list := range []struct {
		key  string
		into *[]string
	}{{"read", &l.read}, {"write", &l.write}, {"logs", &l.logs}} {
		if v := b.Get(list.key); v.Present() {
			items := v.List()
			*list.into = f.readLimitPaths(items)
			l.say(list.key, texts(items))
		}
	}
	if v := b.Get("pass"); v.Present() {
		l.pass = append([]string{}, f.readPass(v)...)
		l.say("pass", l.pass)
	}
	if v := b.Get("expose"); v.Present() {
		l.expose = []string{}
		for _, item := range v.Scalars() {
			if low, _ := portRange(item.Text); low == 0 {
				f.Fail(item.Line, `expose takes ports of the host and ranges of them, as in [3000, "8000-8999"]`)
			}
			l.expose = append(l.expose, item.Text)
		}
		l.say("expose", l.expose)
	}
	if v := b.Get("expose_to"); v.Present() {
		l.exposeTo = append([]string{}, texts(v.List())...)
		l.say("expose_to", l.exposeTo)
	}
}

// readLimitPaths returns real paths, which need not exist on this machine.
func (f *fileLoader) readLimitPaths(items []hclfile.Item) []string {
	paths := []string{}
	for _, item := range items {
		if strings.Contains(item.Text, "*") {
			f.Fail(item.Line, "this list takes plain paths; a directory includes all that is in it, and hide makes exceptions")
		} else if path, ok := f.resolve(item, f.workspace); ok {
			if route, err := fspath.Resolve(path); err == nil {
				paths = append(paths, route.Real)
			}
		}
	}
	return paths
}

// portRange reads PORT or LOW-HIGH. It returns zeros for anything else.
func portRange(text string) (low, high uint16) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	a, errA := strconv.ParseUint(strings.TrimSpace(first), 10, 16)
	b, errB := strconv.ParseUint(strings.TrimSpace(last), 10, 16)
	if errA != nil || errB != nil || a == 0 || a > b {
		return 0, 0
	}
	return uint16(a), uint16(b)
}

// leadsInto reports whether path is within one of dirs once its links are followed.
func leadsInto(path string, dirs []string) bool {
	route, err := fspath.Resolve(path)
	return err == nil && fspath.WithinAny(route.Real, dirs)
}

func (c *ceiling) withoutWrite(path string) *Limit {
	if b := c.without(func(b *Limit) []string { return b.write }, func(dirs []string) bool { return leadsInto(path, dirs) }); b != nil {
		return b
	}
	// What can be written can be read.
	return c.first(func(b *Limit) bool { return b.read != nil && !leadsInto(path, slices.Concat(b.read, b.write)) })
}

func (c *ceiling) withoutRead(path string) *Limit {
	if c.first(func(b *Limit) bool { return b.write != nil }) != nil && c.withoutWrite(path) == nil {
		return nil
	}
	return c.without(func(b *Limit) []string { return b.read }, func(dirs []string) bool { return leadsInto(path, dirs) })
}

// withoutVariables matches a pattern as text: only a * in the limit matches a * in it.
func (c *ceiling) withoutVariables(pattern string) *Limit {
	return c.without(func(b *Limit) []string { return b.pass }, func(listed []string) bool {
		return slices.ContainsFunc(listed, func(wider string) bool {
			matches, _ := path.Match(wider, pattern)
			return matches
		})
	})
}

// capGrants drops the files and variables that other layers grant beyond the limit.
func (l *loader) capGrants() {
	p, c := l.policy, &l.policy.limits
	trim := func(key string, values *[]string, without func(string) *Limit) {
		*values = slices.DeleteFunc(slices.Clone(*values), func(value string) bool {
			at := c.origins[grant{key, value}]
			// A preset's copies carry the user's restrictions for a tool, which must hold inside.
			if at.Layer == Admin || key == "read" && l.copies != "" && at.inPreset() && fspath.Within(value, l.copies) {
				return false
			}
			b := without(value)
			if b != nil {
				c.ignore(at, fmt.Sprintf("%s %q", key, fspath.Abbreviate(value, l.home)), b, leavesItOut)
			}
			return b != nil
		})
	}
	trim("read", &p.filesystem.Read, c.withoutRead)
	trim("write", &p.filesystem.Write, c.withoutWrite)
	trim("pass", &p.environment.Pass, c.withoutVariables)
}

// CheckExpose says why the limit forbids publishing a server on a port of the host, if it does.
func (p *Policy) CheckExpose(port uint16) error {
	b := p.limits.without(func(b *Limit) []string { return b.expose }, func(listed []string) bool {
		return slices.ContainsFunc(listed, func(text string) bool {
			low, high := portRange(text)
			return low <= port && port <= high
		})
	})
	return b.forbids(fmt.Sprintf("--expose on the host's port %d", port))
}

// CheckExposeTo says why the limit forbids opening exposed ports to another user, if it does.
// The user is compared as written, and "all" in the limit admits anyone.
func (p *Policy) CheckExposeTo(user string) error {
	b := p.limits.without(func(b *Limit) []string { return b.exposeTo }, func(listed []string) bool {
		return slices.Contains(listed, user) || slices.Contains(listed, "all")
	})
	return b.forbids("--expose-to " + user)
}

// CheckLog says why the limit forbids writing the log to an absolute path of the user's choice, if it does.
func (p *Policy) CheckLog(path string) error {
	b := p.limits.without(func(b *Limit) []string { return b.logs }, func(dirs []string) bool { return leadsInto(path, dirs) })
	return b.forbids("--log " + path)
}

// forbids returns nil if b is nil.
func (b *Limit) forbids(what string) error {
	if b == nil {
		return nil
	}
	return errors.New(b.says("does not allow " + what))
}
