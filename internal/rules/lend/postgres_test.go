package lend

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhichPostgresLogInIsLent(t *testing.T) {
	const two = "a.test:5432:shop:me:pw\nb.test:*:*:you:pw\n"
	for name, c := range map[string]struct {
		env, pgpass, dotenv string
		request             DatabaseRequest
		want                string
	}{
		"several lines":                  {pgpass: two, want: "postern lend postgres --host b.test --port 5432 --user you"},
		"a flag chooses":                 {pgpass: two, request: DatabaseRequest{Host: "b.test", Databases: []string{"x"}}, want: `"pgpass:b.test:5432:x:you"`},
		"a URL without a password":       {env: "DATABASE_URL=postgres://me@a.test/shop", pgpass: two, want: `"pgpass:a.test:5432:shop:me"`},
		"a URL before a lone password":   {env: "PGPASSWORD=pw DATABASE_URL=postgres://me:pw@a.test/shop", want: `env("DATABASE_URL")`},
		"PGHOST before a URL":            {env: "PGPASSWORD=pw PGHOST=c.test USER=me DATABASE_URL=postgres://me:pw@a.test/shop", want: `["c.test:5432"]`},
		"a Unix socket":                  {env: "PGPASSWORD=pw PGHOST=/run/postgresql PGUSER=me", want: `["localhost:5432"]`},
		"a private address":              {env: "PGPASSWORD=pw PGHOST=private.test PGUSER=me", want: `addresses = ["10.0.0.7"]`},
		"the user's CA":                  {env: "PGPASSWORD=pw PGHOST=a.test PGUSER=me PGSSLROOTCERT=~/ca.pem", want: `ca_files = ["~/ca.pem"]`},
		"a variable's CA for a URL":      {env: "PGSSLROOTCERT=~/ca.pem DATABASE_URL=postgres://me:pw@a.test/shop", want: `ca_files = ["~/ca.pem"]`},
		"Neon's URL":                     {env: "DATABASE_URL=postgresql://me:pw@ep-a.neon.test/neondb?sslmode=require&channel_binding=require&options=endpoint%3Dep-a", want: `"endpoint=ep-a"`},
		"CockroachDB's URL":              {dotenv: `DATABASE_URL="cockroachdb://me:pw@free.test:26257/defaultdb?sslmode=verify-full&options=--cluster%3Da-1"`, want: `"--cluster=a-1"`},
		"Supabase's URL":                 {env: "DATABASE_URL=postgresql://postgres.abc:pw@a.pooler.supabase.com:6543/postgres", want: "with --ca-file"},
		"another kind's DATABASE_URL":    {pgpass: "a.test:5432:shop:me:pw", dotenv: "DATABASE_URL=mysql://me:pw@b.test/shop", want: `url_env = "POSTGRES_URL"`},
		"no TLS":                         {env: "DATABASE_URL=postgres://me:pw@a.test/shop?sslmode=disable", want: "add --insecure"},
		"no password":                    {env: "PGHOST=a.test PGUSER=me", want: "found no password for me at a.test:5432"},
		"several hosts":                  {env: "PGPASSWORD=pw PGHOST=a.test,b.test PGUSER=me", want: "does not name one host"},
		"no such service":                {env: "PGSERVICE=shop", want: `has no service "shop"`},
		".env can't choose a password":   {pgpass: "*:*:*:me:pw", dotenv: "DATABASE_URL=postgres://me@planted.test/shop", want: `["localhost:5432"]`},
		".env can't choose a variable's": {env: "PGPASSWORD=pw USER=me", dotenv: "DATABASE_URL=postgres://me@planted.test/shop", want: `["localhost:5432"]`},
	} {
		q := c.request
		q.Home, q.Workspace, q.Environ = t.TempDir(), t.TempDir(), strings.Fields(c.env)
		q.Planted = func(string) bool { return false }
		q.Resolve = func(_ context.Context, host string) []netip.Addr {
			return map[string][]netip.Addr{"private.test": {netip.MustParseAddr("10.0.0.7")}}[host]
		}
		for path, text := range map[string]string{filepath.Join(q.Home, ".pgpass"): c.pgpass, filepath.Join(q.Workspace, ".env"): c.dotenv} {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		g, err := postgres().Grant(t.Context(), &q)
		if err != nil {
			g.HCL = err.Error()
		}
		if !strings.Contains(g.HCL+strings.Join(g.Summary, "\n"), c.want) {
			t.Errorf("%s: want %s in\n%s", name, c.want, g.HCL)
		}
	}
}
