package cookies

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/postern/postern/policy"
)

const (
	version      = 1
	maxPerDomain = 180 // as in browsers
	maxCookies   = 1000
)

// A Jar holds the cookies of one sign-in. It is never changed in place. Audience names the hosts that it was made for.
type Jar struct {
	Version  int    `json:"version"`
	ID       string `json:"id"`     // identifies the sign-in
	Serial   uint64 `json:"serial"` // counts the changes since the sign-in
	Audience string `json:"audience"`
	// Cookies is ordered from the oldest to the newest.
	Cookies []Cookie `json:"-"`
}

// Fill returns a new jar with those cookies in all that are for the credential's hosts and have not expired. skipped
// has a message for each such cookie that is invalid.
func Fill(credential *policy.Credential, all []Cookie, now time.Time) (j *Jar, skipped []string, err error) {
	j = &Jar{Version: version, ID: rand.Text(), Audience: credential.Cookies.Audience}
	for _, c := range all {
		host, err := policy.ParseHost(c.Domain)
		if err != nil || c.expired(now) {
			continue
		}
		c.Domain, c.Subdomains = host.String(), c.Subdomains && !host.Addr().IsValid() && !host.IsLocalhost()
		if !credential.Reaches(host, c.Subdomains) {
			continue
		} else if problem := c.problem(); problem != "" {
			skipped = append(skipped, fmt.Sprintf("a cookie of %s: %s", c.Domain, problem))
			continue
		}
		if !c.Expires.IsZero() {
			c.Expires = capped(c.Expires, now)
		}
		if i := slices.IndexFunc(j.Cookies, c.Replaces); i >= 0 {
			j.Cookies[i] = c
		} else if j.Cookies = append(j.Cookies, c); len(j.Cookies) > maxCookies {
			return nil, nil, fmt.Errorf("there are over %d cookies for its hosts; name fewer hosts", maxCookies)
		}
	}
	return j, skipped, nil
}

// Ended reports whether every cookie has expired or been deleted.
func (j *Jar) Ended(now time.Time) bool {
	return !slices.ContainsFunc(j.Cookies, func(c Cookie) bool { return !c.expired(now) })
}

// For returns the cookies that go with a request, longer paths first and then older ones.
func (j *Jar) For(v Request) []Cookie {
	found := slices.DeleteFunc(slices.Clone(j.Cookies), func(c Cookie) bool {
		goes, _ := v.applies(c)
		return !goes
	})
	slices.SortStableFunc(found, func(a, b Cookie) int { return cmp.Compare(len(b.Path), len(a.Path)) })
	return found
}

// Accepted returns those cookies in set, which came in the reply to v, that may enter the jar.
//
// A server that does not get its session cookie may start a new session, possibly one that the client chose. So a reply
// can't replace or shadow a cookie that was withheld from the request.
func (j *Jar) Accepted(v Request, set []Cookie) []Cookie {
	carried := j.For(v)
	whole := len(carried) > 0 && !slices.ContainsFunc(j.Cookies, func(c Cookie) bool {
		_, withheld := v.applies(c)
		return withheld
	})
	return slices.DeleteFunc(slices.Clone(set), func(c Cookie) bool {
		sameName := slices.DeleteFunc(slices.Clone(j.Cookies), func(old Cookie) bool {
			return old.expired(v.now) || !alike(old.Name, c.Name) || !old.isFor(c.Domain) && !c.isFor(old.Domain)
		})
		if !v.secure && slices.ContainsFunc(sameName, func(old Cookie) bool { return old.Secure }) {
			return true
		}
		return !whole && len(sameName) > 0 && !slices.ContainsFunc(carried, c.Replaces)
	})
}

// With returns the jar after a reply has set some cookies. It returns j itself if no change is worth storing.
func (j *Jar) With(set []Cookie, now time.Time) *Jar {
	next, changed := *j, false
	next.Cookies = slices.DeleteFunc(slices.Clone(j.Cookies), func(c Cookie) bool { return c.expired(now) })
	for _, c := range set {
		switch i := slices.IndexFunc(next.Cookies, c.Replaces); {
		case i >= 0 && c.expired(now):
			next.Cookies, changed = slices.Delete(next.Cookies, i, i+1), true
		case i >= 0:
			if c.Later = next.Cookies[i].Later; !c.onlyProlongs(next.Cookies[i], now) {
				next.Cookies[i], changed = c, true
			}
		case !c.expired(now) && next.makeRoom(c.Domain):
			c.Later = true
			next.Cookies, changed = append(next.Cookies, c), true
		}
	}
	if !changed {
		return j
	}
	next.Serial++
	return &next
}

// onlyProlongs reports whether c equals old except for a slightly later expiry. Many sites send that with every reply.
func (c Cookie) onlyProlongs(old Cookie, now time.Time) bool {
	gain := c.Expires.Sub(old.Expires)
	c.Expires = old.Expires
	return c == old && (gain == 0 || gain > 0 && gain < min(time.Minute, old.Expires.Sub(now)/10))
}

// makeRoom reports whether a cookie for domain fits, after evicting the oldest Later cookie if necessary. A flood of
// cookies therefore can't evict those of the sign-in.
func (j *Jar) makeRoom(domain string) bool {
	neighbours := 0
	for _, c := range j.Cookies {
		if c.Domain == domain {
			neighbours++
		}
	}
	if neighbours < maxPerDomain && len(j.Cookies) < maxCookies {
		return true
	}
	i := slices.IndexFunc(j.Cookies, func(c Cookie) bool { return c.Later && (neighbours < maxPerDomain || c.Domain == domain) })
	if i >= 0 {
		j.Cookies = slices.Delete(j.Cookies, i, i+1)
	}
	return i >= 0
}

// Shadows reports whether the server at v's host could mistake pair, a cookie that the client sent, for one of the
// jar's.
func (j *Jar) Shadows(v Request, pair string) bool {
	// Some servers also split at a comma or a space.
	parts := append(strings.FieldsFunc(pair, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }), pair)
	return slices.ContainsFunc(j.Cookies, func(c Cookie) bool {
		return c.isFor(v.host) && !c.expired(v.now) && slices.ContainsFunc(parts, func(part string) bool {
			name, _, _ := strings.Cut(part, "=")
			array, _, _ := strings.Cut(name, "[") // PHP reads a[b] as a member of a
			return alike(name, c.Name) || alike(array, c.Name)
		})
	})
}

// alike reports whether some server treats two cookie names as the same. Some servers unescape a name, some ignore its
// case, and PHP turns punctuation into underscores.
func alike(a, b string) bool { return fold(a) == fold(b) }

func fold(name string) string {
	if plain, err := url.QueryUnescape(name); err == nil {
		name = plain
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(unicode.ToUpper(r))
		}
		return -1
	}, name)
}
