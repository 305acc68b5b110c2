//go:build linux

package policy

import (
	"fmt"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestCheckRefusesARuleThatNoClientCanUse(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	credential := func(host string) string {
		return fmt.Sprintf("credential \"c\" {\nhosts = [%q]\nsecret = env(\"LANG\")\n}\n", host)
	}
	for text, want := range map[string]string{
		credential("db.test:5432"):                                   "is for PostgreSQL",
		credential("mysql://db.test:13306"):                          "is for mysql",
		credential("http://db.test"):                                 "is never sent",
		credential("*.nip.io"):                                       "anyone can own",
		"allow \"a\" {\nhosts = [\"db.test:22\"]\nrate = \"1/s\"\n}": "is for SSH",
	} {
		w.Policy(text)
		w.Postern("check").Exits(1).Says(want)
		w.Postern("explain", "db.test:5432").Exits(1)
	}

	w.Policy(credential("https://db.test:5432"))
	w.Postern("explain", "https://db.test:5432/").Succeeds()
	w.Postern("explain", "db.test:5432").Succeeds()

	w.Policy(credential("https://*.db.test:5432"))
	w.Postern("explain", "a.db.test:5432").Succeeds()

	const database = `allow "db" { hosts = ["db.test:5432"] }` + "\n"
	w.Policy(database + credential("db.test:*"))
	w.Postern("check").Says("allow.db allows db.test:5432, but credential.c")
	w.Postern("explain", "db.test:5432").Exits(1).Says("a client of PostgreSQL can't use it")
	w.Policy(database + credential("db.test:8443"))
	w.Postern("check").Succeeds().Omits("warning")
	w.Postern("explain", "db.test:5432").Succeeds()
}

func TestCheckJudgesAPatternByWhatItCovers(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	for pattern, shared := range map[string]bool{
		".s3.amazonaws.com": true, ".amazonaws.com": true, "*.us-east-1.amazonaws.com": true, "*.s3.*.amazonaws.com": true,
		"logs-*.s3.*.amazonaws.com": true, "*.windows.net": true, ".cloudflarestorage.com": true, "*.nip.io": true, "0.0.0.0/1": true, "2000::/3": true,
		"mine.s3.amazonaws.com": false, "mine.s3.*.amazonaws.com": false, "sts.*.amazonaws.com": false, ".example.org": false,
		".mine.github.io": false, "10.0.0.0/8": false, "fc00::/7": false, "203.0.113.0/24": false,
	} {
		w.Policy(fmt.Sprintf(`allow "a" { hosts = [%q] }`, pattern))
		if got := w.Postern("check").Succeeds().Shows("anyone can own"); got != shared {
			t.Errorf("%s: warned %t, want %t", pattern, got, shared)
		}
	}
}
