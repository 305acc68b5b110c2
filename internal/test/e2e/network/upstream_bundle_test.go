//go:build linux

package network

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestSyncGoesThroughTheCompanyProxy(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("org/policy.hcl", `allow "sites" { hosts = ["*.site.test"] }`)
	w.Postern("bundle", "keygen", "--out", "org", "--no-passphrase").Succeeds()
	w.Postern("bundle", "sign", "org", "--key", "org.key", "--serial", "1", "--out", "org.bundle").Succeeds()
	file, key := w.Read("org.bundle"), strings.Split(w.Read("org.pub"), "\n")[1]
	w.Net.Mux.HandleFunc("/org.bundle", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, file) })
	startSquid(w)
	w.Net.Name("outside.test") // only Squid can resolve it
	w.Policy(fmt.Sprintf("bundle \"org\" {\nurl = \"https://outside.test/org.bundle\"\npublic_keys = [%q]\n}", key))
	w.Postern("sync").Exits(1)
	w.Env = append(w.Env, "HTTPS_PROXY="+squidURL())
	w.Postern("sync").Succeeds()
}
