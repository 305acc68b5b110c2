package broker

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/format/dburl"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/policy"
)

func (d *databaseLogin) variables() map[string]string {
	all := map[string]string{}
	// The user's own URL is kept where it can be, because a framework may need its scheme and parameters.
	own := func(name string) string {
		value, _ := environ.Lookup(d.places.Environ, name)
		return d.maskURL(strings.TrimSpace(value))
	}
	if d.Env != "" {
		all[d.Env] = cmp.Or(own(d.Env), d.placeholder)
	}
	if target, ok := d.FirstTarget(); ok && d.Database.URLEnv != "" {
		u := url.URL{Scheme: string(d.Database.Protocol), User: url.UserPassword(d.Database.User, d.placeholder), Host: target.String()}
		if d.Database.Protocol == policy.Postgres {
			u.Scheme = "postgresql" // SQLAlchemy knows only this spelling.
		}
		if d.Database.Databases != nil {
			u.Path = "/" + d.Database.Databases[0]
		}
		all[d.Database.URLEnv] = cmp.Or(own(d.Database.URLEnv), u.String())
	}
	return all
}

// maskURL returns text with the placeholder as its password, if it is the URL of a log-in that c is for.
// Otherwise it returns "".
func (c *credential) maskURL(text string) string {
	login := c.Database
	u, ok := dburl.Parse(text)
	if !ok || u.Protocol != string(login.Protocol) || u.User != login.User && (u.User != "" || login.Protocol != policy.Redis) {
		return ""
	}
	host, err := policy.ParseHost(u.Host)
	port, portErr := strconv.ParseUint(cmp.Or(u.Port, strconv.Itoa(int(login.Protocol.DefaultPort()))), 10, 16)
	if err != nil || portErr != nil || !c.IsDatabaseAt(policy.Target{Host: host, Port: uint16(port)}) {
		return ""
	}
	return u.With(c.placeholder)
}

// MaskDatabaseURL returns a database's URL with a placeholder as its password, if a credential is for that host and
// user. Otherwise it returns "". It reads no secret, so it works whatever the credential's source is.
func (b *Broker) MaskDatabaseURL(text string) string {
	for _, c := range b.all() {
		if c.Database == nil {
			continue
		} else if masked := c.maskURL(text); masked != "" {
			return masked
		}
	}
	return ""
}

// maskDatabaseURLs applies MaskDatabaseURL to each URL within text.
func (b *Broker) maskDatabaseURLs(text string) string {
	const ends = " \t\r\n\x00\"'`"
	var out strings.Builder
	for {
		mark := strings.Index(text, "://")
		if mark < 0 {
			return out.String() + text
		}
		start := len(strings.TrimRightFunc(text[:mark], func(r rune) bool { return r == '+' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' }))
		end := len(text)
		if n := strings.IndexAny(text[mark:], ends); n >= 0 {
			end = mark + n
		}
		out.WriteString(text[:start] + cmp.Or(b.MaskDatabaseURL(text[start:end]), text[start:end]))
		text = text[end:]
	}
}
