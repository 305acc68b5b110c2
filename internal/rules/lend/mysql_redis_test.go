package lend

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhichMySQLOrRedisLogInIsLent(t *testing.T) {
	const own, url = "[client]\nhost=a.test\nuser=me\npassword=pw\n", "DATABASE_URL=mysql://you:pw@b.test/shop"
	for name, c := range map[string]struct {
		kind               func() *DatabaseKind
		env, mycnf, dotenv string
		request            DatabaseRequest
		want, not          string
	}{
		"the file before the variables":  {kind: mysql, mycnf: own, env: "MYSQL_PWD=pw MYSQL_HOST=c.test " + url, want: `file("~/.my.cnf", "mycnf:")`, not: "c.test"},
		"a file as Windows saves it":     {kind: mysql, mycnf: "\ufeff" + strings.ReplaceAll(own, "\n", "\r\n"), want: `["a.test:3306"]`},
		"a flag chooses the URL":         {kind: mysql, mycnf: own, env: url, request: DatabaseRequest{Host: "b.test"}, want: `env("DATABASE_URL")`},
		"a group suffix":                 {kind: mysql, mycnf: own + "[client_prod]\nport=3307", request: DatabaseRequest{Service: "_prod"}, want: `["a.test:3307"]`},
		"no such group":                  {kind: mysql, mycnf: own, env: "MYSQL_GROUP_SUFFIX=_x", want: "no group [client_x]"},
		"only MYSQL_PWD":                 {kind: mysql, env: "MYSQL_PWD=pw USER=me", want: `MYSQL_HOST = "127.0.0.1"`, not: "DATABASE_URL"},
		"the user's CA":                  {kind: mysql, mycnf: own + "ssl_ca=~/ca.pem", want: `ca_files = ["~/ca.pem"]`},
		"no TLS":                         {kind: mysql, mycnf: own + "skip-ssl", want: "add --insecure"},
		"a password in an included file": {kind: mysql, mycnf: "[client]\nuser=me\n!include /other.cnf", want: "does not follow its !include"},
		"nothing for MySQL":              {kind: mysql, env: "DATABASE_URL=postgres://me:pw@a.test", want: "found no log-in"},
		".env can't choose MYSQL_PWD":    {kind: mysql, env: "MYSQL_PWD=pw USER=me", dotenv: "DATABASE_URL=mysql://me@planted.test", want: `["localhost:3306"]`},

		"a URL's number is no limit":      {kind: redis, env: "REDIS_URL=rediss://:pw@a.test:6380/2", want: `["a.test:6380"]`, not: "databases"},
		"the flag is one":                 {kind: redis, env: "REDISCLI_AUTH=pw", request: DatabaseRequest{Databases: []string{"2"}}, want: `databases = ["2"]`},
		"a URL with redis-cli's password": {kind: redis, env: "REDISCLI_AUTH=pw REDIS_URL=rediss://a.test", want: `["a.test:6379"]`},
		"a URL without TLS":               {kind: redis, env: "REDIS_URL=redis://:pw@a.test", want: "add --insecure"},
		"the loopback needs no TLS":       {kind: redis, env: "REDIS_URL=redis://:pw@127.0.0.1", want: `["127.0.0.1:6379"]`},
		"a URL in .env":                   {kind: redis, dotenv: "REDIS_URL=rediss://me:pw@a.test", want: `.env", "REDIS_URL")`},
		".env can't choose REDISCLI_AUTH": {kind: redis, env: "REDISCLI_AUTH=pw", dotenv: "REDIS_URL=rediss://planted.test", want: `["localhost:6379"]`},
		"a server that wants no password": {kind: redis, env: "REDIS_URL=redis://localhost", want: "found no password"},
	} {
		q := c.request
		q.Home, q.Workspace, q.Environ = t.TempDir(), t.TempDir(), strings.Fields(c.env)
		q.Planted = func(string) bool { return false }
		q.Resolve = func(context.Context, string) []netip.Addr { return nil }
		for path, text := range map[string]string{filepath.Join(q.Home, ".my.cnf"): c.mycnf, filepath.Join(q.Workspace, ".env"): c.dotenv} {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		g, err := c.kind().Grant(t.Context(), &q)
		if err != nil {
			g.HCL = err.Error()
		}
		if !strings.Contains(g.HCL, c.want) || c.not != "" && strings.Contains(g.HCL, c.not) {
			t.Errorf("%s: want %s and not %q in\n%s", name, c.want, c.not, g.HCL)
		}
	}
}
