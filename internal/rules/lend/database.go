package lend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/dburl"
	"github.com/postern/postern/internal/format/secretkey"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// A DatabaseKind is a kind of database whose log-in can be lent.
type DatabaseKind struct {
	Protocol policy.DatabaseProtocol // Protocol is also the subcommand of postern lend.
	Title    string
	Places   string // Places says in words where a log-in is looked for, in that order.
	// ServiceHelp describes the flag --service, if the kind has named log-ins.
	ServiceHelp string

	passwordEnv string   // passwordEnv is the variable in which the usual client takes a password.
	urlEnvs     []string // urlEnvs may hold a URL. The sandbox gets one in the first that is free, unless the user's is in another.
	// find returns the log-in in the settings of the usual client, or else the one from findURL. It returns nil if
	// there is none.
	find func(*DatabaseKind, *DatabaseRequest) (*databaseLogin, error)
	// variables returns those that lead the usual client to the database.
	variables func(*databaseLogin) map[string]string
	// notes returns what else the summary must say, given the databases that are lent. It may be nil.
	notes func(l *databaseLogin, databases []string) []string
}

// DatabaseKinds returns every kind of database that can be lent.
func DatabaseKinds() []*DatabaseKind {
	return []*DatabaseKind{
		postgres(), mysql(), redis(),
	}
}

// A DatabaseRequest is what the user asks to lend. Each field may be empty, and otherwise overrides what is found.
type DatabaseRequest struct {
	ForgeRequest // Only what describes the host is used.
	Workspace    string

	Service, Host, Port, User string
	Databases                 []string
	CAFile                    string
	Insecure                  bool
}

// A databaseLogin is one that the user has. Paths in it are absolute.
type databaseLogin struct {
	host, port, user, database string
	source                     *policy.SecretSource // source gives the password, or a URL with it. It is nil if there is none.
	where                      string               // where names the place that the host came from.
	options                    string               // options are PostgreSQL's start-up options.
	caFile, certificate, key   string
	plain                      bool // plain is true if the user's settings turn TLS off.
}

// readFile returns the text of one of the user's files, or "" if there is none.
func (q *DatabaseRequest) readFile(path string) (string, error) {
	raw, err := textfile.Read(path, secret.MaxSize)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", err
	}
	if err := q.checkNotPlanted(path); err != nil {
		return "", err
	}
	return textfile.Decode(raw)
}

// dotenv returns the path and the text of the workspace's .env. The text is empty if it can't be read.
func (q *DatabaseRequest) dotenv() (path, text string) {
	path = filepath.Join(q.Workspace, ".env")
	raw, _ := textfile.Read(path, secret.MaxSize)
	text, _ = textfile.Decode(raw)
	return path, text
}

// maySet reports whether a variable is unused, or already has a URL of this kind.
func (k *DatabaseKind) maySet(q *DatabaseRequest, name string) bool {
	dotenv, text := q.dotenv()
	value := textfile.Trim(cmp.Or(q.variable(name), secretkey.Find(dotenv, text, name)))
	u, ok := dburl.Parse(value)
	return value == "" || ok && u.Protocol == string(k.Protocol)
}

// HasURL reports whether a variable or the workspace's .env has a URL of this kind, with a password.
func (k *DatabaseKind) HasURL(q *DatabaseRequest) bool {
	l := k.findURL(q)
	return l != nil && l.source != nil
}

// findURL returns the log-in in one of the kind's variables, or else in the workspace's .env, or nil.
func (k *DatabaseKind) findURL(q *DatabaseRequest) *databaseLogin {
	dotenv, text := q.dotenv()
	for _, inFile := range []bool{false, true} {
		for _, name := range k.urlEnvs {
			value, source, where := q.variable(name), policy.SecretSource{Env: name}, name
			if inFile {
				value, source, where = secretkey.Find(dotenv, text, name), policy.SecretSource{File: dotenv, Key: name}, name+" in the workspace's .env"
			}
			u, ok := dburl.Parse(textfile.Trim(value))
			if !ok || u.Protocol != string(k.Protocol) || q.Host != "" && q.Host != u.Host || q.User != "" && q.User != u.User {
				continue
			} else if q.Port != "" && q.Port != cmp.Or(u.Port, strconv.Itoa(int(k.Protocol.DefaultPort()))) {
				continue // The broker sends a URL's password only to the port that it names.
			}
			l := &databaseLogin{host: u.Host, port: u.Port, user: u.User, database: u.Database, where: where, plain: u.TurnsOffTLS()}
			if k.Protocol == policy.Postgres {
				l.options = u.Params.Get("options")
			}
			if u.Password != "" {
				l.source = &source
			}
			// A sandbox may have written .env, so its host gets no password and no key from anywhere else.
			if !inFile {
				l.caFile, l.certificate, l.key = q.absolute(u.Params.Get("sslrootcert")), q.absolute(u.Params.Get("sslcert")), q.absolute(u.Params.Get("sslkey"))
			} else if l.source == nil {
				continue
			}
			return l
		}
	}
	return nil
}

// absolute returns the path that a client's setting names, or "" if it names none.
func (q *DatabaseRequest) absolute(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(q.Home, rest)
	} else if path == "" || path == "system" {
		return ""
	}
	path, _ = filepath.Abs(path)
	return path
}

// Grant returns the rules with which a sandbox logs in to a database as the user does.
func (k *DatabaseKind) Grant(ctx context.Context, q *DatabaseRequest) (Grant, error) {
	l, err := k.find(k, q)
	if err != nil {
		return Grant{}, err
	} else if l == nil {
		return Grant{}, fmt.Errorf("found no log-in to %s; postern looks in %s", k.Title, k.Places)
	}
	target, err := k.complete(q, l)
	if err != nil {
		return Grant{}, err
	}
	databases := q.Databases
	if databases == nil && l.database != "" {
		databases = []string{l.database}
	} else if databases != nil {
		l.database = databases[0]
	}
	rules := block("credential "+draft.Quote(string(k.Protocol)), append(k.credentialKeys(ctx, q, l, target), k.loginBlock(q, l, databases))...)
	var variables []string
	if k.variables != nil {
		set := k.variables(l)
		for _, name := range slices.Sorted(maps.Keys(set)) {
			if set[name] != "" {
				variables = append(variables, key(name, draft.Quote(set[name])))
			}
		}
	}
	if variables != nil {
		rules += "\n\n" + block("environment", block("set =", variables...))
	}
	return Grant{Summary: k.summary(q, l, target, databases), HCL: rules}, nil
}

// complete applies the request and the defaults to l, and checks that it can be lent.
func (k *DatabaseKind) complete(q *DatabaseRequest, l *databaseLogin) (policy.Target, error) {
	l.host, l.port, l.user = cmp.Or(q.Host, l.host), cmp.Or(q.Port, l.port, strconv.Itoa(int(k.Protocol.DefaultPort()))), cmp.Or(q.User, l.user)
	if l.caFile = cmp.Or(q.absolute(q.CAFile), l.caFile); l.host == "" || strings.HasPrefix(l.host, "/") {
		l.host = "localhost" // A server with a Unix socket usually listens there too.
	}
	if k.Protocol == policy.Redis {
		l.user = cmp.Or(l.user, "default")
	}
	target, err := policy.ParseTarget(net.JoinHostPort(l.host, l.port), 0)
	switch {
	case err != nil:
		return target, fmt.Errorf("%s does not name one host and port; choose with --host and --port", l.where)
	case l.user == "":
		return target, fmt.Errorf("%s names no user; give one with --user", l.where)
	case l.source == nil && l.certificate == "":
		return target, fmt.Errorf("found no password for %s at %s; postern looks in %s", textfile.Printable(l.user), target, k.Places)
	case l.plain && !q.Insecure && !target.Host.IsLocalhost():
		return target, fmt.Errorf("%s turns TLS off, so the password would cross the network unprotected\n  to lend it anyway, add --insecure", l.where)
	}
	return target, nil
}

func (k *DatabaseKind) credentialKeys(ctx context.Context, q *DatabaseRequest, l *databaseLogin, target policy.Target) []string {
	keys := []string{key("hosts", draft.QuoteList([]string{target.String()}))}
	if addresses := q.privateAddresses(ctx, l.host); addresses != nil && !target.Host.Addr().IsValid() {
		keys = append(keys, key("addresses", draft.QuoteList(addresses)))
	}
	keys = append(keys, key("env", draft.Quote(k.passwordEnv)))
	if s := l.source; s != nil && s.Env != "" {
		keys = append(keys, key("secret", "env("+draft.Quote(s.Env)+")"))
	} else if s != nil {
		keys = append(keys, key("secret", q.fileCall(*s)))
	}
	if l.caFile != "" {
		keys = append(keys, key("ca_files", draft.QuoteList([]string{fspath.Abbreviate(l.caFile, q.Home)})))
	}
	for _, pair := range [][2]string{{"certificate", l.certificate}, {"key", l.key}} {
		if l.certificate != "" && pair[1] != "" {
			keys = append(keys, key(pair[0], q.fileCall(policy.SecretSource{File: pair[1]})))
		}
	}
	if q.Insecure {
		keys = append(keys, key("insecure", "true"))
	}
	return keys
}

func (k *DatabaseKind) loginBlock(q *DatabaseRequest, l *databaseLogin, databases []string) string {
	keys := []string{key("user", draft.Quote(l.user))}
	if databases != nil {
		keys = append(keys, key("databases", draft.QuoteList(databases)))
	}
	if l.options != "" {
		keys = append(keys, key("options", draft.Quote(l.options)))
	}
	switch s := l.source; {
	case s != nil && slices.Contains(k.urlEnvs, s.Key):
		// A variable would override the URL in .env, which gets the placeholder and keeps its parameters.
	case s != nil && slices.Contains(k.urlEnvs, s.Env):
		keys = append(keys, key("url_env", draft.Quote(s.Env)))
	default:
		// The project's DATABASE_URL may be for another kind of database, and must then keep its value.
		if i := slices.IndexFunc(k.urlEnvs, func(name string) bool { return k.maySet(q, name) }); i >= 0 {
			keys = append(keys, key("url_env", draft.Quote(k.urlEnvs[i])))
		}
	}
	return block(string(k.Protocol), keys...)
}

func (k *DatabaseKind) summary(q *DatabaseRequest, l *databaseLogin, target policy.Target, databases []string) []string {
	which, kept := "any database", "Your client certificate"
	if databases != nil {
		which = "the database " + strings.Join(databases, ", ")
	}
	if l.source != nil {
		kept = "The password, from " + cmp.Or(l.source.Env, fspath.Abbreviate(l.source.File, q.Home)) + ","
	}
	lines := []string{
		fmt.Sprintf("The sandbox can log in to %s at %s as %s, to %s. That comes from %s.", k.Title, target, l.user, which, l.where),
		fmt.Sprintf("It can do all that %s may, which can include deleting data and changing the password. A read-only user is safer.", l.user),
		kept + " stays outside.",
	}
	if k.notes != nil {
		lines = append(lines, k.notes(l, databases)...)
	}
	if q.Insecure {
		lines = append(lines, "postern may send the password without TLS, or to a server that it has not verified.")
	}
	return printable(lines)
}
