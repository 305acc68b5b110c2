package lend

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/secretkey"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy"
)

func postgres() *DatabaseKind {
	return &DatabaseKind{
		Protocol: policy.Postgres, Title: "PostgreSQL",
		Places:      "the service file, the PG variables, DATABASE_URL, the workspace's .env and ~/.pgpass",
		ServiceHelp: "lend the service `NAME` in ~/.pg_service.conf",
		passwordEnv: "PGPASSWORD", urlEnvs: []string{"DATABASE_URL", "POSTGRES_URL"}, find: findPostgres,
		variables: func(l *databaseLogin) map[string]string {
			return map[string]string{"PGHOST": l.host, "PGPORT": l.port, "PGUSER": l.user, "PGDATABASE": l.database}
		},
		notes: func(l *databaseLogin, _ []string) []string {
			hasOwnCA := slices.ContainsFunc([]string{".rds.amazonaws.com", ".supabase.co", ".supabase.com"}, func(suffix string) bool {
				return strings.HasSuffix(l.host, suffix) && !strings.Contains(l.host, ".proxy-") // RDS Proxy has a public CA.
			})
			if !hasOwnCA || l.caFile != "" {
				return nil
			}
			return []string{"This service has a CA of its own. Unless your system trusts it, download it and run this again with --ca-file FILE."}
		},
	}
}

// findPostgres finds the log-in that psql would use. If nothing tells psql where to go, a URL comes first.
func findPostgres(k *DatabaseKind, q *DatabaseRequest) (*databaseLogin, error) {
	l, err := q.libpqSettings()
	if err != nil {
		return nil, err
	}
	if l.host == "" && cmp.Or(q.Service, q.variable("PGSERVICE")) == "" {
		if u := k.findURL(q); u != nil {
			// As in libpq, the variables give what the URL leaves out.
			u.source, u.options = cmp.Or(u.source, l.source), cmp.Or(u.options, l.options)
			if host, err := policy.ParseHost(u.host); err == nil && !host.IsLocalhost() && !u.plain {
				u.caFile = cmp.Or(u.caFile, l.caFile)
			}
			l = u
		}
	}
	l.host, l.port, l.user = cmp.Or(q.Host, l.host), cmp.Or(q.Port, l.port), cmp.Or(q.User, l.user)
	if q.Databases != nil {
		l.database = q.Databases[0]
	}
	if l.source == nil {
		if err := q.findInPgpass(l); err != nil {
			return nil, err
		}
	}
	if l.where == "" && l.source == nil && q.Host == "" {
		return nil, nil
	}
	l.where, l.user = cmp.Or(l.where, "the command line"), cmp.Or(l.user, q.variable("USER"))
	l.database = cmp.Or(l.database, l.user)
	if usual := filepath.Join(q.Home, ".postgresql", "root.crt"); l.caFile == "" && !l.plain && l.host != "" && l.host != "localhost" && l.host[0] != '/' {
		if _, err := os.Stat(usual); err == nil {
			l.caFile = usual
		}
	}
	return l, nil
}

// libpqSettings reads the service, if one is named, and the PG variables. where is empty if they say nothing.
func (q *DatabaseRequest) libpqSettings() (*databaseLogin, error) {
	l, service := &databaseLogin{}, map[string]string{}
	if q.variable("PGPASSWORD") != "" {
		l.source = &policy.SecretSource{Env: "PGPASSWORD"}
	}
	if name := cmp.Or(q.Service, q.variable("PGSERVICE")); name != "" {
		path := q.absolute(cmp.Or(q.variable("PGSERVICEFILE"), "~/.pg_service.conf"))
		text, err := q.readFile(path)
		if service = secretkey.ParseService(text, name); err != nil {
			return nil, err
		} else if service == nil {
			return nil, fmt.Errorf("%s has no service %q", fspath.Abbreviate(path, q.Home), name)
		}
		if l.where = "the service " + name; service["password"] != "" {
			l.source = &policy.SecretSource{File: path, Key: secretkey.ServiceKey(name)}
		}
	}
	get := func(name, variable string) string {
		return cmp.Or(service[name], strings.TrimSpace(q.variable(variable)))
	}
	l.host, l.port = cmp.Or(get("host", "PGHOST"), get("hostaddr", "PGHOSTADDR")), get("port", "PGPORT")
	l.user, l.database, l.plain = get("user", "PGUSER"), get("dbname", "PGDATABASE"), get("sslmode", "PGSSLMODE") == "disable"
	l.caFile, l.certificate, l.key = q.absolute(get("sslrootcert", "PGSSLROOTCERT")), q.absolute(get("sslcert", "PGSSLCERT")), q.absolute(get("sslkey", "PGSSLKEY"))
	l.options = get("options", "PGOPTIONS")
	if l.where == "" && (l.source != nil || l.host+l.user+l.database != "") {
		l.where = "the PG variables"
	}
	return l, nil
}

// findInPgpass gives l its password, and what else it lacks, from the line of .pgpass that fits it.
func (q *DatabaseRequest) findInPgpass(l *databaseLogin) error {
	path := q.absolute(cmp.Or(q.variable("PGPASSFILE"), "~/.pgpass"))
	text, err := q.readFile(path)
	if err != nil {
		return err
	}
	if strings.HasPrefix(l.host, "/") {
		l.host = "localhost"
	}
	fits := func(has, want string) bool { return has == "*" || want == "" || has == want }
	fill := func(want, has, otherwise string) string {
		return cmp.Or(want, strings.TrimPrefix(has, "*"), otherwise)
	}
	var found []secretkey.Pgpass
	for _, e := range secretkey.ParsePgpass(text) {
		if !fits(e.Host, l.host) || !fits(e.Port, l.port) || !fits(e.Database, l.database) || !fits(e.User, l.user) {
			continue
		}
		user := fill(l.user, e.User, q.variable("USER"))
		e = secretkey.Pgpass{Host: fill(l.host, e.Host, "localhost"), Port: fill(l.port, e.Port, "5432"), Database: fill(l.database, e.Database, user), User: user}
		if !slices.Contains(found, e) {
			found = append(found, e)
		}
	}
	shown := fspath.Abbreviate(path, q.Home)
	if len(found) > 1 {
		choices := []string{shown + " has several log-ins; choose one:"}
		for _, e := range found[:min(len(found), 20)] {
			choices = append(choices, Grant{Name: []string{"postgres", "--host", e.Host, "--port", e.Port, "--user", e.User, "--database", e.Database}}.Command())
		}
		return errors.New(strings.Join(choices, "\n  "))
	} else if len(found) == 1 {
		e := found[0]
		l.host, l.port, l.user, l.database, l.where = e.Host, e.Port, e.User, e.Database, cmp.Or(l.where, shown)
		l.source = &policy.SecretSource{File: path, Key: e.Key()}
	}
	return nil
}
