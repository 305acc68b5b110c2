package pkgregistry

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// A location is a registry's URL, in a form that can't hold a password.
type location struct {
	tls  bool
	host string // and port, as a URL has them
	path string // escaped, with no final slash
}

// isWeb reports whether a URL is http or https, the only schemes that a rule can allow.
func isWeb(text string) bool {
	scheme, _, _ := strings.Cut(strings.ToLower(text), "://")
	return strings.Contains(text, "://") && (scheme == "http" || scheme == "https")
}

// parseLocation parses a registry's URL. It drops any user and password, and reports whether there was one.
// Its errors read as the rest of a sentence about the setting, and never quote text.
func parseLocation(text string) (l location, hadLogin bool, err error) {
	u, err := url.Parse(text)
	if err != nil || !isWeb(text) || u.Host == "" {
		return l, false, errors.New("is not a valid http or https URL")
	}
	l = location{u.Scheme == "https", strings.ToLower(u.Host), strings.TrimRight(u.EscapedPath(), "/")}
	l.host = strings.TrimSuffix(l.host, ":"+l.defaultPort())
	// A slash in a password makes its start look like a host, and the real host like part of the path.
	_, afterAt, _ := strings.Cut(u.Path, "@")
	afterAt, _, _ = strings.Cut(afterAt, "/")
	segments := strings.Split(strings.TrimRight(u.Path, "/"), "/")[1:]
	switch _, err := policy.ParseTarget(l.host, 443); {
	case strings.ContainsAny(text, "?#"):
		return location{}, false, errors.New("has a ? or # in it, after which there could be a key")
	case strings.ContainsAny(afterAt, ".:") || afterAt == "localhost":
		return location{}, false, errors.New("seems to have a password with a / in it; write that as %2F")
	case err != nil:
		return location{}, false, errors.New("has no valid host and port")
	case strings.ContainsAny(u.Path, `*;\`) || slices.ContainsFunc(segments, func(s string) bool { return s == "" || s == "." || s == ".." }):
		return location{}, false, errors.New(`has *, ; or \ in its path, or an empty, . or .. segment`)
	}
	return l, u.User != nil, nil
}

func (l location) defaultPort() string {
	if l.tls {
		return "443"
	}
	return "80"
}

func (l location) String() string {
	if l.tls {
		return "https://" + l.host + l.path
	}
	return "http://" + l.host + l.path
}

// entry returns the location's host as a policy writes it.
func (l location) entry() string {
	u := url.URL{Host: l.host}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), l.defaultPort()))
}

// holds reports whether other is l or lies below it.
func (l location) holds(other location) bool {
	return strings.HasPrefix(other.String()+"/", l.String()+"/")
}

// loginNote is all that is said of a password that was dropped.
const loginNote = "%s has a password or token in its URL, which is left out. To send it, add a credential to your own policy."

// withoutLogins drops the user and password from every URL in text.
func withoutLogins(text string) string {
	var b strings.Builder
	for {
		before, rest, found := strings.Cut(text, "://")
		if b.WriteString(before); !found {
			return b.String()
		}
		b.WriteString("://")
		end := strings.IndexAny(rest+"/", "/ \t\n")
		text = rest[strings.LastIndexByte(rest[:end], '@')+1:]
	}
}
