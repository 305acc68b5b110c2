package urlpath

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/glob"
)

// A Pattern is one entry of a rule's paths.
type Pattern struct {
	written, kept, split segments // These are the segments as written, decoded, and decoded with %2F as a separator.
	literalSlash         bool
	broad                bool
}

// segments holds one glob for each segment, and nil for **.
type segments []glob.Glob

// Options say how a pattern is matched.
type Options struct {
	// Broad is for deny and ask rules. One matching reading is enough, and case and a final slash are
	// ignored.
	Broad bool
	// LiteralSlash says that the server keeps %2F within its segment.
	LiteralSlash bool
}

// Compile parses a pattern. Its errors say how to fix it.
func Compile(text string, o Options) (Pattern, error) {
	if !strings.HasPrefix(text, "/") {
		if strings.Contains(text, "://") {
			return Pattern{}, errors.New("this is a URL; put its host in hosts and only its path here")
		}
		return Pattern{}, fmt.Errorf("a path starts with a slash: write %q", "/"+text)
	}
	if strings.ContainsAny(text, "?#") {
		return Pattern{}, errors.New("only the path is matched; leave out everything from ? or # on")
	}
	raw := canonical(text[1:])
	if strings.ContainsAny(decode(raw), `;\`) {
		return Pattern{}, errors.New(`servers disagree about ; and \ in a path; use * in their place`)
	}
	parts := strings.Split(strings.ReplaceAll(raw, "%2F", "/"), "/")
	for i, part := range parts {
		switch d := decode(part); {
		case d == "." || d == ".." || d == "" && i < len(parts)-1:
			return Pattern{}, errors.New("write the path without empty, . or .. segments")
		case part != "**" && strings.Contains(part, "**"):
			return Pattern{}, errors.New("** stands for whole segments, as in /a/**; within a segment use one *")
		}
	}
	p := Pattern{literalSlash: o.LiteralSlash, broad: o.Broad}
	p.written = p.compile(strings.Split(raw, "/"), func(s string) string { return s })
	p.kept = p.compile(strings.Split(raw, "/"), decode)
	p.split = p.compile(parts, decode)
	return p, nil
}

func (p Pattern) compile(parts []string, convert func(string) string) segments {
	if p.broad {
		parts = withoutFinalSlash(parts)
	}
	out := make(segments, len(parts))
	for i, part := range parts {
		if part == "**" {
			continue
		}
		out[i] = glob.New(part)
		for j, literal := range out[i] {
			out[i][j] = p.fold(convert(literal))
		}
	}
	return out
}

// Match reports whether the pattern applies to path.
func (p Pattern) Match(path Path) bool {
	// A broad pattern is decided by the first reading that matches, and a narrow one by the first that
	// doesn't.
	if p.match(p.written, path.written) == p.broad {
		return p.broad
	}
	for _, r := range path.readings {
		want := p.kept
		if r.splitSlash {
			if p.literalSlash {
				continue
			}
			want = p.split
		}
		if p.match(want, r.segments) == p.broad {
			return p.broad
		}
	}
	// A restriction written with %2F also covers the plain slash.
	return !p.broad || !p.literalSlash && slices.ContainsFunc(path.readings, func(r reading) bool {
		return p.match(p.split, r.segments)
	})
}

func (p Pattern) match(want segments, have []string) bool {
	if p.broad && len(have) > 0 && have[len(have)-1] == "" {
		// "/admin/*" still covers "/admin/", which lists what is in there.
		return p.walk(want, have) || p.walk(want, withoutFinalSlash(have))
	}
	return p.walk(want, have)
}

// walk backtracks only to the latest **, so it takes at most
// len(want)*len(have) steps.
func (p Pattern) walk(want segments, have []string) bool {
	w, h, backW, backH := 0, 0, -1, 0
	for h < len(have) {
		switch {
		case w < len(want) && want[w] == nil:
			w++
			backW, backH = w, h
		case w < len(want) && p.fits(want[w], have[h]):
			w++
			h++
		case backW >= 0:
			backH++
			w, h = backW, backH
		default:
			return false
		}
	}
	return !slices.ContainsFunc(want[w:], func(g glob.Glob) bool { return g != nil })
}

func (p Pattern) fits(g glob.Glob, segment string) bool {
	if segment == "" && len(g) > 1 && !p.broad {
		return false
	}
	return g.Match(p.fold(segment))
}

func (p Pattern) fold(s string) string {
	if p.broad {
		// Upper first, so that ſ and ı fold as case-blind servers fold them.
		return strings.ToLower(strings.ToUpper(s))
	}
	return s
}

func withoutFinalSlash(parts []string) []string {
	if n := len(parts); n > 0 && parts[n-1] == "" {
		return parts[:n-1]
	}
	return parts
}
