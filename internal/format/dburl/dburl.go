// Package dburl reads the URL of a database, as DATABASE_URL has it, and replaces the password in one.
package dburl

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
)

// MaxSize is the length of the longest URL that is read.
const MaxSize = 8 << 10

// A URL is a database's. Its fields are unescaped, and empty if the URL does not say.
type URL struct {
	Protocol       string // Protocol is "postgres", "mysql" or "redis".
	User, Password string
	Host, Port     string
	Database       string
	Params         url.Values

	scheme, address, query string // These are as written. address is the host, the port and the path.
}

// protocolOf knows SQLAlchemy's schemes too, such as postgresql+psycopg.
func protocolOf(scheme string) string {
	switch name, _, _ := strings.Cut(strings.ToLower(scheme), "+"); name {
	case "postgres", "postgresql", "postgis", "cockroachdb":
		return "postgres"
	case "mysql", "mysql2", "mariadb":
		return "mysql"
	case "redis", "rediss", "valkey", "valkeys":
		return "redis"
	}
	return ""
}

// Parse reports false for any other text. Unlike net/url, it accepts a password that its owner has not escaped.
func Parse(text string) (URL, bool) {
	scheme, rest, isURL := strings.Cut(text, "://")
	if !isURL || len(text) > MaxSize || protocolOf(scheme) == "" {
		return URL{}, false
	}
	u := URL{Protocol: protocolOf(scheme), scheme: scheme}
	// The login ends at the last @ before the path or query that follows its first @.
	if first := strings.IndexByte(rest, '@'); first >= 0 && !isInQuery(rest[:first]) {
		at := strings.LastIndexByte(rest[:first+strings.IndexAny(rest[first:]+"/", "/?")], '@')
		user, password, _ := strings.Cut(rest[:at], ":")
		u.User, u.Password, rest = unescape(user), unescape(password), rest[at+1:]
	}
	u.address, u.query, _ = strings.Cut(rest, "?")
	where, err := url.Parse("//" + u.address)
	if err != nil || where.User != nil || strings.Contains(u.address, "#") {
		return URL{}, false
	}
	u.Params = url.Values{}
	for pair := range strings.SplitSeq(u.query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		u.Params.Set(unescape(name), unescape(value))
	}
	u.User, u.Password = cmp.Or(u.Params.Get("user"), u.User), cmp.Or(u.Params.Get("password"), u.Password)
	u.Host, u.Port = cmp.Or(u.Params.Get("host"), where.Hostname()), cmp.Or(u.Params.Get("port"), where.Port())
	u.Database = cmp.Or(u.Params.Get("dbname"), strings.TrimPrefix(where.Path, "/"))
	return u, true
}

// isInQuery reports whether what follows the start of a URL is a parameter's value, as in db/shop?user=me.
func isInQuery(start string) bool {
	before, query, _ := strings.Cut(start, "?")
	return strings.Contains(query, "=") && (strings.Contains(before, "/") || !strings.Contains(before, ":"))
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// With returns the URL with another password. It leaves out each parameter that may be a secret too, or that names a
// certificate's file.
func (u URL) With(password string) string {
	kept := slices.DeleteFunc(strings.Split(u.query, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(strings.ToLower(unescape(pair)), "=")
		return name == "" || slices.ContainsFunc([]string{"pass", "pwd", "secret", "token", "key", "cert", "crl", "sslca", "ssl-ca", "ssl_ca"},
			func(word string) bool { return strings.Contains(name, word) })
	})
	return strings.TrimSuffix(u.scheme+"://"+url.UserPassword(u.User, password).String()+"@"+u.address+"?"+strings.Join(kept, "&"), "?")
}
