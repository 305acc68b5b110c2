package broker_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/policy"
)

// testdata/v1/store is what version 1 of the formats holds after a secret set, an OAuth log-in, an import of cookies
// and a captured log-in. Never regenerate it: users have such stores. Its key protects only made-up secrets.
func TestAStoreOfVersion1StillServesEachKind(t *testing.T) {
	// Entries are named after the policy's path and the workspace, neither of which has to exist.
	const policyPath, workspace = "/home/user/policy.hcl", "/home/user/project"
	state := t.TempDir()
	dir := filepath.Join(state, "postern", "store")
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1/store")))
	must(t, os.Chmod(filepath.Join(dir, "key"), 0o600))
	text, err := os.ReadFile("testdata/v1/policy.hcl")
	must(t, err)
	p, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: policyPath}}, Contents: map[string]string{policyPath: string(text)}})
	must(t, err)
	b := broker.New(broker.Config{Policy: p, Workspace: workspace, Environ: []string{"XDG_STATE_HOME=" + state}})

	for _, c := range []struct{ host, authorization, header, want string }{
		{"api.test", "", "Authorization", "Bearer made-up-api-key"},
		{"crm.test", "", "Authorization", "Bearer made-up-access-token"},
		{"dash.test", "", "Cookie", "session=made-up-cookie"},
		{"agent.test", "Bearer pstnDY4GIW63KV3DB2YP4NV6LJ3ODL", "Authorization", "Bearer made-up-captured-token"},
	} {
		target, err := policy.ParseTarget(c.host, 443)
		must(t, err)
		f := fixture{T: t, Broker: b, all: p.CredentialsAt(target)}
		r, got := httptest.NewRequest(http.MethodGet, "https://"+c.host+"/", nil), ""
		r.Header.Set("Authorization", c.authorization)
		if _, err := f.send(r, func(r *http.Request) int {
			got = r.Header.Get(c.header)
			return http.StatusOK
		}); got != c.want {
			t.Errorf("%s got %q, %v; want %q", c.host, got, err, c.want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
