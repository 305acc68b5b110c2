package secretkey

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
)

// pgpassPrefix begins the key of a password in a .pgpass.
const pgpassPrefix = "pgpass:"

// A Pgpass is a line of a .pgpass. Any field but the password may be "*".
type Pgpass struct{ Host, Port, Database, User, Password string }

// ParsePgpass returns the lines of a .pgpass that libpq would use.
func ParsePgpass(text string) (entries []Pgpass) {
	for line := range strings.Lines(text) {
		if f := splitPgpass(strings.TrimRight(line, "\r\n")); len(f) >= 5 && line[0] != '#' {
			entries = append(entries, Pgpass{f[0], f[1], f[2], f[3], f[4]})
		}
	}
	return entries
}

func splitPgpass(line string) (fields []string) {
	var field []byte
	for i := 0; i < len(line); i++ {
		if line[i] == ':' {
			fields, field = append(fields, string(field)), field[:0]
			continue
		} else if line[i] == '\\' && i+1 < len(line) {
			i++
		}
		field = append(field, line[i])
	}
	return append(fields, string(field))
}

// Key returns the key that finds the password for p's host, port, database and user.
func (p Pgpass) Key() string {
	escape := strings.NewReplacer(`\`, `\\`, ":", `\:`).Replace
	return pgpassPrefix + strings.Join([]string{escape(p.Host), p.Port, escape(p.Database), escape(p.User)}, ":")
}

func inPgpass(text, wanted string) string {
	want := splitPgpass(wanted)
	for _, e := range ParsePgpass(text) {
		if slices.EqualFunc([]string{e.Host, e.Port, e.Database, e.User}, want, func(has, want string) bool { return has == "*" || has == want }) {
			return e.Password
		}
	}
	return ""
}

// servicePrefix begins the key of the password of a service in a pg_service.conf.
const servicePrefix = "pgservice:"

// ServiceKey returns the key that finds a service's password.
func ServiceKey(name string) string { return servicePrefix + name }

// ParseService returns the settings of a service in a pg_service.conf, or nil if there is no such service. As in libpq,
// the first of two settings counts, and a value has no quotes and no comment.
func ParseService(text, name string) (settings map[string]string) {
	for line := range strings.Lines(text) {
		line = textfile.Trim(line)
		key, value, isSetting := strings.Cut(line, "=")
		switch key = textfile.Trim(key); {
		case strings.HasPrefix(line, "[") && settings != nil:
			return settings
		case strings.HasPrefix(line, "["+name+"]"):
			settings = map[string]string{}
		case isSetting && settings != nil && settings[key] == "" && line[0] != '#':
			settings[key] = textfile.Trim(value)
		}
	}
	return settings
}
