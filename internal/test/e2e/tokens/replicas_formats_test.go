//go:build linux

package tokens

import (
	"os"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestAReplicaOpensTheFirstReleasesDatabase(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeReplicaKeys(w)
	db := newPostgres(w)
	// The dump's lasting answer is not a whole rule, so the second file replaces it with a real one.
	for _, file := range []string{"../../../secret/shareddb/testdata/v1.sql", "testdata/v1-answers.sql"} {
		statements, err := os.ReadFile(file)
		w.Must(err)
		db.sql(string(statements))
	}
	w.Policy(databaseBlock + twoClients("", "") + `
		credential "crm" {
			hosts = ["crm.test"]
			oauth {
				grant             = "authorization_code"
				authorization_url = "https://auth.test/authorize"
				token_url         = "https://auth.test/token"
				client_id         = "app"
			}
		}
		credential "dash" {
			hosts = ["dash.test"]
			cookies {}
		}`)
	r := beginReplica(w)
	r.ready()
	for _, c := range []struct{ host, header, want string }{
		{"crm.test", "Authorization", "Bearer made-up-access-token"},
		{"dash.test", "Cookie", "session=made-up-cookie"},
		{"approved.test", "Authorization", ""}, // a lasting approval allows it
	} {
		r.wants("a", "https://"+c.host+"/", "200 hello from "+c.host)
		if got := w.LastHeader(c.header); got != c.want {
			w.Errorf("%s got %s: %q, want %q", c.host, c.header, got, c.want)
		}
	}
	r.wants("b", "https://approved.test/", "no rule allows it")
}
