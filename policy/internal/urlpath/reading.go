// Package urlpath matches request paths against patterns.
//
// Servers disagree about what a path such as /a/..;/b means, and postern sends the path upstream unchanged.
// So a Path holds every reading that a server might take. An allow rule must match all the readings, and a
// deny rule applies if it matches any one.
package urlpath

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Path is a request path under all its readings.
type Path struct {
	written  []string
	readings []reading
}

type reading struct {
	segments   []string // decoded
	splitSlash bool     // %2F was taken for a separator
}

// A quirk is one way in which some servers normalize a path.
type quirk uint8

const (
	paramsBeforeDecoding quirk = 1 << iota
	paramsAfterDecoding
	encodedSlash
	backslash
	encodedBackslash
	mergeSlashes
	resolveDots
)

// Read takes the path of a request as it was sent, without its query.
func Read(raw string) Path {
	raw = canonical(strings.TrimPrefix(raw, "/"))
	p := Path{written: strings.Split(raw, "/")}
	relevant := relevantQuirks(raw)
	// Loop over every subset of the quirks that could affect this path.
	for h := relevant; ; h = (h - 1) & relevant {
		r := reading{read(raw, h), h&encodedSlash != 0}
		if !slices.ContainsFunc(p.readings, r.equal) {
			p.readings = append(p.readings, r)
		}
		if h == 0 {
			return p
		}
	}
}

func (r reading) equal(o reading) bool {
	return r.splitSlash == o.splitSlash && slices.Equal(r.segments, o.segments)
}

func relevantQuirks(raw string) quirk {
	var h quirk
	note := func(quirks quirk, marks ...string) {
		if slices.ContainsFunc(marks, func(m string) bool { return strings.Contains(raw, m) }) {
			h |= quirks
		}
	}
	note(paramsBeforeDecoding|mergeSlashes, ";")
	note(paramsAfterDecoding|mergeSlashes, ";", "%3B")
	note(encodedSlash|mergeSlashes, "%2F")
	note(backslash|mergeSlashes, `\`)
	note(encodedBackslash|mergeSlashes, "%5C")
	note(mergeSlashes, "//")
	note(resolveDots, ".", "%2E")
	if strings.HasPrefix(raw, "/") {
		h |= mergeSlashes
	}
	return h
}

func read(raw string, h quirk) []string {
	if h&backslash != 0 {
		raw = strings.ReplaceAll(raw, `\`, "/")
	}
	if h&paramsBeforeDecoding != 0 {
		parts := strings.Split(raw, "/")
		for i := range parts {
			parts[i], _, _ = strings.Cut(parts[i], ";")
		}
		raw = strings.Join(parts, "/")
	}
	if h&encodedSlash != 0 {
		raw = strings.ReplaceAll(raw, "%2F", "/")
	}
	if h&encodedBackslash != 0 {
		raw = strings.ReplaceAll(raw, "%5C", "/")
	}
	parts := strings.Split(raw, "/")
	out := parts[:0]
	for i, segment := range parts {
		last := i == len(parts)-1
		segment = decode(segment)
		if h&paramsAfterDecoding != 0 {
			segment, _, _ = strings.Cut(segment, ";")
		}
		if h&resolveDots != 0 && (segment == "." || segment == "..") {
			if segment == ".." && len(out) > 0 {
				out = out[:len(out)-1]
			}
			if last {
				out = append(out, "")
			}
			continue
		}
		// A final slash survives as an empty last segment.
		if segment != "" || last || h&mergeSlashes == 0 {
			out = append(out, segment)
		}
	}
	return out
}

// escapeAt returns the byte that the escape at s[i] stands for.
func escapeAt(s string, i int) (byte, bool) {
	if s[i] != '%' || i+3 > len(s) {
		return 0, false
	}
	n, err := strconv.ParseUint(s[i+1:i+3], 16, 8)
	return byte(n), err == nil
}

// canonical writes escapes in upper case and escapes what clients always do.
func canonical(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r == '%' || r <= ' ' || r > '~' }) {
		return s
	}
	var b strings.Builder
	for i := 0; i < len(s); i++ {
		if c, ok := escapeAt(s, i); ok {
			fmt.Fprintf(&b, "%%%02X", c)
			i += 2
		} else if s[i] <= ' ' || s[i] > '~' {
			fmt.Fprintf(&b, "%%%02X", s[i])
		} else {
			b.WriteByte(s[i])
		}
	}
	return b.String()
}

// decode undoes the valid escapes in s and keeps the others as they are.
func decode(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c, ok := escapeAt(s, i)
		if ok {
			i += 2
		} else {
			c = s[i]
		}
		out = append(out, c)
	}
	return string(out)
}
