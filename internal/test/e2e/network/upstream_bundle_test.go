//go:build linux

package network

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

const orgAllows = `allow "sites" { hosts = ["*.site.test"] }` + "\n"

func TestSyncGoesThroughTheCompanyProxy(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	p := w.NewPublisher()
	file := p.Signed(1, orgAllows)
	w.Net.Mux.HandleFunc("/org.bundle", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, file) })
	startSquid(w)
	w.Net.Name("outside.test") // only Squid can resolve it
	w.Policy(p.Block("https://outside.test/org.bundle", "", "first"))
	w.Postern("sync").Exits(1)
	w.Env = append(w.Env, "HTTPS_PROXY="+squidURL())
	w.Postern("sync").Succeeds()
}
