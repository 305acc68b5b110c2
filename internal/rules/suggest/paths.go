package suggest

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain/draft"
)

const (
	maxPath = 300
	// A * replaces this many sibling segments that look like IDs. For GET and HEAD, it also replaces the
	// larger number of any segments.
	idsForStar   = 4
	namesForStar = 8
)

func reads(method string) bool { return method == "GET" || method == "HEAD" }

// isMethod reports whether method is a standard one. A policy may reject others as typos.
func isMethod(method string) bool {
	return slices.Contains([]string{
		"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY",
		"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "PURGE",
	}, method)
}

// isLiteral reports whether path, as a pattern, is valid and matches itself and no more.
func isLiteral(path string) bool {
	decoded, err := url.PathUnescape(path)
	if err != nil || len(path) > maxPath || !strings.HasPrefix(path, "/") || !draft.IsPlain(path, "%~@=,+!$&'()[]") {
		return false
	}
	return !strings.ContainsAny(decoded, `;\`) && !strings.Contains(decoded, "//") &&
		!strings.Contains(decoded+"/", "/./") && !strings.Contains(decoded+"/", "/../")
}

// A tree holds path patterns, with one level for each segment.
type tree map[string]tree

// end marks where a pattern ends. It can't be a segment.
const end = "/"

// generalise returns patterns that match everything the given ones do, with a * wherever many different
// segments were seen.
func generalise(patterns []string, onlyReads bool) []string {
	root := tree{}
	for _, pattern := range patterns {
		t := root
		for segment := range strings.SplitSeq(pattern[1:], "/") {
			if t[segment] == nil {
				t[segment] = tree{}
			}
			t = t[segment]
		}
		t[end] = nil
	}
	root.fold(onlyReads)
	return root.list("", nil)
}

func (t tree) fold(onlyReads bool) {
	var names, ids []string
	for segment := range t {
		// A star matches neither an empty segment nor an encoded slash.
		if segment == end || segment == "" || segment == "*" || strings.Contains(strings.ToLower(segment), "%2f") {
			continue
		}
		if names = append(names, segment); isID(segment) {
			ids = append(ids, segment)
		}
	}
	var folded []string
	switch starred := t["*"] != nil; {
	case onlyReads && len(names) >= namesForStar:
		folded = names
	case len(ids) >= idsForStar || starred:
		folded = ids
	}
	for _, segment := range folded {
		t["*"] = t["*"].join(t[segment])
		delete(t, segment)
	}
	for _, below := range t {
		below.fold(onlyReads)
	}
}

// isID reports whether a segment looks like a number, a hash or a versioned file name. "v1" and "oauth2" do
// not.
func isID(segment string) bool {
	digits := 0
	for _, c := range segment {
		if c >= '0' && c <= '9' {
			digits++
		}
	}
	return digits == len(segment) || digits >= 3
}

func (t tree) join(other tree) tree {
	if t == nil {
		return other
	}
	for segment, below := range other {
		t[segment] = t[segment].join(below)
	}
	return t
}

func (t tree) list(prefix string, patterns []string) []string {
	if _, ends := t[end]; ends {
		patterns = append(patterns, prefix)
	}
	for _, segment := range slices.Sorted(maps.Keys(t)) {
		patterns = t[segment].list(prefix+"/"+segment, patterns)
	}
	return patterns
}

const (
	// maxHeld is how many paths a route holds before it generalises them.
	maxHeld = 256
	// maxListed is the most patterns that a rule for GET or HEAD lists. Beyond that it allows every path.
	maxListed = 40
)

// A route holds the paths that were requested with one method at one target.
type route struct {
	patterns map[string]bool
	// scattered is true if the paths are too many and too different to keep them all.
	scattered bool
}

// add records a path. It reports false if there is no room for it.
func (r *route) add(method, path string) bool {
	if r.patterns[path] || r.scattered {
		return r.patterns[path] || reads(method)
	}
	if r.patterns[strings.Clone(path)] = true; len(r.patterns) >= maxHeld {
		patterns := generalise(r.sorted(), reads(method))
		clear(r.patterns)
		for _, pattern := range patterns {
			r.patterns[pattern] = true
		}
		r.scattered = len(patterns) > maxHeld/2
	}
	return true
}

func (r *route) sorted() []string { return slices.Sorted(maps.Keys(r.patterns)) }

// paths returns the patterns for a rule, or nil to allow every path. If exact is true, it adds no further
// wildcards.
func (r *route) paths(method string, exact bool) []string {
	patterns := r.sorted()
	if !exact {
		patterns = generalise(patterns, reads(method))
	}
	if reads(method) && (r.scattered || !exact && len(patterns) > maxListed) {
		return nil
	}
	return patterns
}
