package cookies

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

func trim(s string) string { return strings.Trim(s, " \t") }

// NameIn returns the name in a Set-Cookie header, or in one pair of a Cookie header. It may be empty.
func NameIn(text string) string {
	pair, _, _ := strings.Cut(text, ";")
	if name, _, ok := strings.Cut(pair, "="); ok {
		return trim(name)
	}
	return ""
}

// Parse parses a Set-Cookie header of the reply to v. ok is false if a browser would ignore it. A deletion is returned
// as an expired cookie.
func (v Request) Parse(line string) (c Cookie, ok bool) {
	pair, attributes, _ := strings.Cut(line, ";")
	_, value, _ := strings.Cut(pair, "=")
	c = Cookie{Name: NameIn(pair), Value: trim(value), Domain: v.host, Path: v.directory()}
	var domain string
	var byAge time.Time
	for attribute := range strings.SplitSeq(attributes, ";") {
		name, value, _ := strings.Cut(attribute, "=")
		if value = trim(value); len(value) > maxAttribute {
			continue
		}
		switch strings.ToLower(trim(name)) {
		case "expires":
			if date, ok := parseDate(value); ok {
				c.Expires = capped(date, v.now)
			}
		case "max-age":
			if age, err := strconv.ParseInt(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
				byAge = capped(v.now.Add(time.Duration(max(age, 0))*time.Second), v.now)
			}
		case "domain":
			if value != "" {
				domain = strings.ToLower(strings.TrimPrefix(value, "."))
			}
		case "path":
			if c.Path = value; !strings.HasPrefix(value, "/") {
				c.Path = v.directory()
			}
		case "secure":
			c.Secure = true
		case "httponly":
			c.HTTPOnly = true
		case "samesite":
			c.SameSite = ""
			for _, known := range []SameSite{Strict, Lax, None} {
				if strings.EqualFold(value, string(known)) {
					c.SameSite = known
				}
			}
		}
	}
	if !byAge.IsZero() {
		c.Expires = byAge
	}
	// A host such as an IP address may name itself in Domain, but the cookie is then for that host only.
	if domain != "" && (domain != v.host || canShare(domain)) {
		c.Domain, c.Subdomains = domain, true
	}
	return c, c.problem() == "" && c.isFor(v.host) && (v.secure || !c.Secure)
}

// parseDate parses a date with the lenient algorithm of RFC 6265, section 5.1.1.
func parseDate(text string) (time.Time, bool) {
	months := []string{"jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"}
	var clock []int
	day, month, year := -1, -1, -1
	for _, token := range strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return r < 0x7f && r != ':' && !isDigit(r) && (r < 'a' || r > 'z')
	}) {
		n, digits := leadingNumber(token)
		named := slices.Index(months, token[:min(3, len(token))])
		switch parts := parseClock(token); {
		case clock == nil && parts != nil:
			clock = parts
		case day < 0 && (digits == 1 || digits == 2):
			day = n
		case month < 0 && named >= 0:
			month = named + 1
		case year < 0 && digits >= 2 && digits <= 4:
			if year = n; n < 70 {
				year += 2000
			} else if n < 100 {
				year += 1900
			}
		}
	}
	if clock == nil || month < 0 || year < 1601 || clock[0] > 23 || clock[1] > 59 || clock[2] > 59 {
		return time.Time{}, false
	}
	date := time.Date(year, time.Month(month), day, clock[0], clock[1], clock[2], 0, time.UTC)
	return date, date.Day() == day
}

func parseClock(token string) (clock []int) {
	for _, part := range strings.SplitN(token, ":", 3) {
		if n, digits := leadingNumber(part); digits == 1 || digits == 2 {
			clock = append(clock, n)
		}
	}
	if len(clock) != 3 {
		return nil
	}
	return clock
}

func isDigit(r rune) bool { return r >= '0' && r <= '9' }

func leadingNumber(token string) (n, digits int) {
	digits = len(token) - len(strings.TrimLeftFunc(token, isDigit))
	n, _ = strconv.Atoi(token[:digits])
	return n, digits
}
