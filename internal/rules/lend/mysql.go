package lend

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/secretkey"
	"github.com/postern/postern/policy"
)

func mysql() *DatabaseKind {
	return &DatabaseKind{
		Protocol: policy.MySQL, Title: "MySQL or MariaDB",
		Places:      "~/.my.cnf, the MYSQL variables, MYSQL_URL, DATABASE_URL and the workspace's .env",
		ServiceHelp: "also read the groups in ~/.my.cnf that end in `SUFFIX`, as --defaults-group-suffix does",
		passwordEnv: "MYSQL_PWD", urlEnvs: []string{"MYSQL_URL", "DATABASE_URL"}, find: findMySQL,
		variables: func(l *databaseLogin) map[string]string {
			host := l.host
			if host == "localhost" {
				host = "127.0.0.1" // The client takes that name for the Unix socket.
			}
			return map[string]string{"MYSQL_HOST": host, "MYSQL_TCP_PORT": l.port}
		},
		notes: func(l *databaseLogin, databases []string) []string {
			notes := []string{"Inside, connect with: mysql -u " + explain.ShellQuote(l.user)}
			if databases != nil {
				notes = append(notes, "SQL can still name any other database on which "+l.user+" has rights.")
			}
			return notes
		},
	}
}

// findMySQL finds the log-in that the mysql client would use. A URL comes first if that has no password, or if it is
// not for the host or user that was asked for.
func findMySQL(k *DatabaseKind, q *DatabaseRequest) (*databaseLogin, error) {
	const file = "~/.my.cnf"
	text, err := q.readFile(q.absolute(file))
	if err != nil {
		return nil, err
	}
	suffix := cmp.Or(q.Service, q.variable("MYSQL_GROUP_SUFFIX"))
	options := secretkey.ParseMyCnf(text, suffix)
	if options == nil && suffix != "" {
		return nil, fmt.Errorf("%s has no group [client%s]", file, suffix)
	}
	l := &databaseLogin{
		host: cmp.Or(options["host"], q.variable("MYSQL_HOST")), port: cmp.Or(options["port"], q.variable("MYSQL_TCP_PORT")),
		user: options["user"], database: options["database"], where: file,
		caFile: q.absolute(options["ssl-ca"]), certificate: q.absolute(options["ssl-cert"]), key: q.absolute(options["ssl-key"]),
	}
	_, skipsTLS := options["skip-ssl"]
	l.plain = skipsTLS || strings.EqualFold(options["ssl-mode"], "disabled") || slices.Contains([]string{"0", "false", "off"}, strings.ToLower(options["ssl"]))
	if options["password"] != "" {
		l.source = &policy.SecretSource{File: q.absolute(file), Key: secretkey.MyCnfKey(suffix)}
	} else if q.variable("MYSQL_PWD") != "" {
		l.source = &policy.SecretSource{Env: "MYSQL_PWD"}
	}
	if len(options) == 0 {
		l.where = "the MYSQL variables"
	}
	hasLogin := l.source != nil || l.certificate != ""
	hasInclude := slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "!include") })
	if isOther := q.Host != "" && q.Host != l.host || q.User != "" && q.User != l.user; suffix == "" && (!hasLogin || isOther) {
		if inURL := k.findURL(q); inURL != nil || !hasLogin && !hasInclude {
			return inURL, nil
		}
	}
	if hasInclude && !hasLogin {
		return nil, fmt.Errorf("%s has no password of its own, and postern does not follow its !include\n  move the log-in into it, or set MYSQL_PWD and give --host and --user", file)
	} else if hasInclude {
		l.where += ", without the files that it includes"
	}
	l.user = cmp.Or(l.user, q.variable("USER"))
	return l, nil
}
