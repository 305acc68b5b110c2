package suggest

import (
	_ "embed"
	"strings"

	"golang.org/x/net/publicsuffix"
)

//go:embed sinks.txt
var sinkTable string

// sinks maps domains at which anyone can receive data, such as paste sites, to a description.
type sinks map[string]string

func readSinks() sinks {
	s, what := sinks{}, ""
	for line := range strings.Lines(sinkTable) {
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#':
		case line[0] == '[':
			what = strings.Trim(line, "[]")
		default:
			s[line] = what
		}
	}
	return s
}

// of says why anyone can receive data at name. It returns "" if nothing is known about name.
func (s sinks) of(name string) string {
	for rest, more := name, true; more; _, rest, more = strings.Cut(rest, ".") {
		if what, ok := s[rest]; ok {
			return what
		}
	}
	if suffix, icann := publicsuffix.PublicSuffix(name); !icann && strings.Contains(suffix, ".") {
		return "anyone can have a name under " + suffix
	}
	return ""
}

// hasOneOwner reports whether, as far as is known, all names under domain belong to one party.
func (s sinks) hasOneOwner(domain string) bool {
	if _, err := publicsuffix.EffectiveTLDPlusOne(domain); err != nil || s.of("x."+domain) != "" {
		return false
	}
	for listed := range s {
		if strings.HasSuffix(listed, "."+domain) {
			return false
		}
	}
	return true
}
