package broker

import (
	"cmp"
	"context"
	"net"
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
	// A client that is given a socket's path would not reach postern.
	if t, ok := urlTarget(u, login.Protocol); !ok || u.Host == "" || u.Host[0] == '/' || !c.IsDatabaseAt(t) {
		return ""
	}
	return u.With(c.placeholder)
}

// urlTarget returns the host and port that a URL names. As in postern lend, a Unix socket stands for localhost.
func urlTarget(u dburl.URL, protocol policy.DatabaseProtocol) (policy.Target, bool) {
	if u.Host == "" || u.Host[0] == '/' {
		u.Host = "localhost"
	}
	t, err := policy.ParseTarget(net.JoinHostPort(u.Host, cmp.Or(u.Port, strconv.Itoa(int(protocol.DefaultPort())))), 0)
	return t, err == nil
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

// maskLogins is the part of Mask that is for databases, whose passwords are often inside URLs.
func (b *Broker) maskLogins(text string) string {
	// The URL may be the value of a flag, as in --url=postgres://….
	address := text
	if name, value, ok := strings.Cut(text, "="); ok && !strings.Contains(name, "://") {
		address = value
	}
	if u, ok := dburl.Parse(address); ok && u.Password != "" && !strings.ContainsAny(text, " \n\x00") {
		text = strings.TrimSuffix(text, address) + cmp.Or(b.MaskDatabaseURL(address), address)
	}
	for _, c := range b.all() {
		if c.Database == nil || c.Secret.Env == "" && c.Secret.File == "" || !strings.Contains(text, "://") {
			continue
		}
		value, err := c.localSources[0].Get(context.Background())
		if err != nil {
			continue
		}
		// This also finds a password that is escaped, or is too short to be looked for by itself.
		password := value.Reveal()
		if u, ok := dburl.Parse(password); ok {
			text, password = strings.ReplaceAll(text, password, u.With(c.placeholder)), u.Password
		}
		for _, login := range []string{c.Database.User + ":" + password, url.UserPassword(c.Database.User, password).String(), c.Database.User + ":" + url.QueryEscape(password)} {
			text = strings.ReplaceAll(text, "://"+login+"@", "://"+url.UserPassword(c.Database.User, c.placeholder).String()+"@")
		}
	}
	return text
}
