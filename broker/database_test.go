package broker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/policy"
)

func TestADatabasesURLGetsThePlaceholder(t *testing.T) {
	const own = "postgresql+psycopg://me:p%40w@db.test/shop?schema=a"
	for _, source := range []string{`env("PGPASSWORD")`, `env("DATABASE_URL")`, `store("db")`} {
		path := filepath.Join(t.TempDir(), "policy.hcl")
		must(t, os.WriteFile(path, []byte(`credential "db" {
			hosts  = ["db.test:5432"]
			env    = "PGPASSWORD"
			secret = `+source+`
			postgres {
				user    = "me"
				url_env = "DATABASE_URL"
			}
		}`), 0o600))
		p, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: path}}})
		must(t, err)
		b := broker.New(broker.Config{Policy: p, Environ: []string{"PGPASSWORD=p@w", "DATABASE_URL=" + own}})
		masked := strings.Replace(own, "p%40w", b.Placeholders()["PGPASSWORD"], 1)
		if got := b.Placeholders()["DATABASE_URL"]; got != masked {
			t.Errorf("with %s, the variable is %s", source, got)
		}
		cases := map[string]string{own: masked, "--url=" + own: "--url=" + masked}
		if strings.HasPrefix(source, "env") {
			cases["psql '"+own+"'; ls"] = "psql '" + masked + "'; ls"
		}
		for _, other := range []string{"postgres://me@db.test", "postgres://you:x@db.test", "postgres://me:x@db.test:5433", "psql postgres://me:$PGPASSWORD@db.test"} {
			cases[other] = other
		}
		for text, want := range cases {
			if got := b.Mask(text); got != want {
				t.Errorf("with %s, %s became %s", source, text, got)
			}
		}
	}
}
