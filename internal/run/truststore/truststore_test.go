//go:build linux

package truststore

import (
	"os"
	"testing"

	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/workspace/project"
)

func TestPlanAddsTheCAToTheUsersRoots(t *testing.T) {
	block := func(kind, body string) string {
		return "-----BEGIN " + kind + "-----\n" + body + "\n-----END " + kind + "-----\n"
	}
	runCA, root, key := block("CERTIFICATE", "cnVu"), block("CERTIFICATE", "cm9vdA=="), block("PRIVATE KEY", "a2V5")
	for _, c := range []struct {
		name, roots string
		grantsNSS   bool
	}{
		{"only certificates", root, false},
		{"a private key and a comment are dropped", "# ours\n" + key + root + key, false},
		{"the user's own NSS database is left in view", root, true},
	} {
		home := t.TempDir()
		if err := os.WriteFile(home+"/roots.pem", []byte(c.roots), 0o600); err != nil {
			t.Fatal(err)
		}
		config := Config{CA: []byte(runCA), Host: provision.Host{Project: &project.Project{Home: home, StateDir: home + "/state"}, Environ: []string{"SSL_CERT_FILE=" + home + "/roots.pem"}}}
		if c.grantsNSS {
			config.Filesystem.Read = []string{home + "/.pki"}
		}
		plan := Plan(config)
		if got := string(plan.LazyFiles[0].Content()); got != root+runCA || plan.LazyFiles[0].Paths[0] != plan.Env["SSL_CERT_FILE"] {
			t.Errorf("%s: %q has %q", c.name, plan.LazyFiles[0].Paths, got)
		}
		if _, replaced := plan.Files[home+"/.pki/nssdb/"]; replaced == c.grantsNSS {
			t.Errorf("%s: the NSS database is replaced: %t", c.name, replaced)
		}
	}
}
