// Package cookies keeps the cookies of a sign-in, and sends and updates them as a browser would (RFC 6265).
//
// A Jar is an immutable value in memory, and a Keeper stores one for a credential. docs/credentials/cookies.md
// describes the stored format. No error contains a cookie's value.
//
// net/http's jar is not used because it can't be listed or stored, and its parser drops cookies that browsers keep,
// such as those with JSON for a value.
package cookies

import (
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/postern/postern/internal/secret/scrub"
)

// These maximums are the same as in browsers.
const (
	maxSize      = 4096 // of a name and its value
	maxAttribute = 1024
	maxLife      = 400 * 24 * time.Hour
)

// SameSite says which cross-site requests carry a cookie. The empty value acts as Lax.
type SameSite string

// The values of SameSite.
const (
	Strict SameSite = "Strict"
	Lax    SameSite = "Lax"
	None   SameSite = "None"
)

// A Cookie is a cookie with the attributes that its server set.
type Cookie struct {
	Name  string `json:"-"`
	Value string `json:"-"`
	// Domain is in lower case, with no leading dot. Subdomains says that the names below it get the cookie too.
	Domain     string    `json:"domain"`
	Subdomains bool      `json:"subdomains,omitempty"`
	Path       string    `json:"path"`
	Expires    time.Time `json:"expires,omitzero"` // zero for a session cookie
	Secure     bool      `json:"secure,omitempty"`
	HTTPOnly   bool      `json:"http_only,omitempty"`
	SameSite   SameSite  `json:"same_site,omitempty"`
	// Later is true if the cookie was first set after the sign-in. Only such cookies are evicted from a full jar.
	Later bool `json:"later,omitempty"`
}

// Replaces reports whether c and other have the same name, domain and path, so that a jar holds only one of them.
func (c Cookie) Replaces(other Cookie) bool {
	return c.Name == other.Name && c.Domain == other.Domain && c.Subdomains == other.Subdomains && c.Path == other.Path
}

func (c Cookie) expired(now time.Time) bool { return !c.Expires.IsZero() && !c.Expires.After(now) }

// Pair returns the cookie as it appears in a Cookie header.
func (c Cookie) Pair() string { return c.Name + "=" + c.Value }

// Line returns the value of a Set-Cookie header that sets this cookie.
func (c Cookie) Line() string {
	line := c.Pair() + "; Path=" + c.Path
	add := func(has bool, attribute string) {
		if has {
			line += "; " + attribute
		}
	}
	add(c.Subdomains, "Domain="+c.Domain)
	add(!c.Expires.IsZero(), "Expires="+c.Expires.UTC().Format(http.TimeFormat))
	add(c.Secure, "Secure")
	add(c.HTTPOnly, "HttpOnly")
	add(c.SameSite != "", "SameSite="+string(c.SameSite))
	return line
}

// problem returns the reason why a browser would reject c, or "".
func (c Cookie) problem() string {
	prefixed := func(prefix string) bool { return strings.HasPrefix(strings.ToLower(c.Name), prefix) }
	switch {
	case c.Name == "":
		return "it has no name"
	case len(c.Name)+len(c.Value) > maxSize || len(c.Path) > maxAttribute:
		return "it is too long"
	case strings.Contains(c.Name, "=") || strings.ContainsFunc(c.Name+c.Value+c.Path, func(r rune) bool { return r == ';' || isControl(r) }):
		return "it has a character that a cookie can't have"
	case !strings.HasPrefix(c.Path, "/"):
		return "its path does not begin with /"
	case c.Domain == "" || c.Subdomains && !canShare(c.Domain):
		return "its domain is a public suffix"
	case prefixed("__secure-") && !c.Secure, prefixed("__host-") && (!c.Secure || c.Subdomains || c.Path != "/"):
		return "it breaks the rules of its name's prefix"
	case c.SameSite == None && !c.Secure:
		return "it has SameSite=None and is not Secure"
	}
	return ""
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// canShare reports whether a cookie may be set for all of domain's subdomains. It may not for a public suffix or an IP
// address.
func canShare(domain string) bool {
	suffix, _ := publicsuffix.PublicSuffix(domain)
	return suffix != domain && !isAddress(domain)
}

func within(host, domain string) bool {
	return host == domain || strings.HasSuffix(host, "."+domain) && !isAddress(host)
}

func (c Cookie) isFor(host string) bool {
	return host == c.Domain || c.Subdomains && within(host, c.Domain)
}

func onPath(path, prefix string) bool {
	rest, ok := strings.CutPrefix(path, prefix)
	return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(prefix, "/"))
}

// capped limits an expiry to maxLife from now, and rounds it down to a second.
func capped(expires, now time.Time) time.Time {
	if last := now.Add(maxLife); expires.After(last) {
		expires = last
	}
	return expires.UTC().Truncate(time.Second)
}

const (
	// longHidden is the length from which an HttpOnly value counts as a secret, even if it looks like words.
	longHidden = 16
	// longestWord is long enough for a timestamp in milliseconds.
	longestWord = 14
)

// word matches a number, or a word (perhaps in camelCase) with up to four digits after it.
var word = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\d+|([A-Z]{1,8}|[A-Z]?[a-z]+([A-Z][a-z]{2,})*)\d{0,4})$`)
})

// Secrets returns the forms of c's value that must be scrubbed from replies. It returns none for a value such as
// "en-US" or "Europe/Paris", which a page may contain for other reasons.
func (c Cookie) Secrets() []string {
	value := strings.Trim(c.Value, `"`)
	plain, err := url.PathUnescape(value)
	if err != nil {
		plain = value
	}
	hidden := c.HTTPOnly && len(plain) >= longHidden && !strings.Contains(plain, "@")
	switch {
	case len(plain) < scrub.MinLength, !hidden && isWords(plain):
		return nil
	case plain == value:
		return []string{value}
	}
	return []string{value, plain}
}

func isWords(text string) bool {
	for piece := range strings.FieldsFuncSeq(text, func(r rune) bool {
		return !isDigit(r) && (r|0x20 < 'a' || r|0x20 > 'z')
	}) {
		if len(piece) > longestWord || !word().MatchString(piece) {
			return false
		}
	}
	return true
}
