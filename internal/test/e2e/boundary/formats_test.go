//go:build linux

package boundary

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// The files in testdata/v1 come from the first release, commit 80dda5a. Its init, allow, deny,
// bundle sign, sync and run commands wrote all but user.hcl, which they read. Every later release
// must open these files, so never write them again.

// restore copies a file of the first release into the world.
func restore(w *e2e.World, name, to string) string {
	w.Helper()
	data, err := os.ReadFile("testdata/v1/" + name)
	w.Must(err)
	w.Write(to, string(data))
	return string(data)
}

// v1WorkspaceName is the name under which the first release keeps a workspace's rules and logs.
func v1WorkspaceName(w *e2e.World) string {
	sum := sha256.Sum256([]byte(w.Work))
	return fmt.Sprintf("app-%x", sum[:12])
}

func TestPoliciesOfTheFirstReleaseApply(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Write(".env", e2e.PrivateText)
	restore(w, "project.hcl", "postern.hcl")
	restore(w, "user.hcl", e2e.UserPolicy)
	restore(w, "workspace.hcl", "~/.config/postern/workspaces/"+v1WorkspaceName(w)+".hcl")
	// The bundle's server does not have it, so its rules can come only from the cached copy.
	sum := sha256.Sum256([]byte(w.Path(e2e.UserPolicy)))
	cached := fmt.Sprintf("~/.local/state/postern/bundles/org-%x.bundle", sum[:4])
	restore(w, "org.bundle", cached)
	restore(w, "org.bundle.json", cached+".json")
	w.Postern("trust").Succeeds()

	w.Inside(`cat .env; for url in pypi.org/simple/ api.test docs.test status.test/api/a a.site.test wiki.test paste.site.test ads.site.test; do
		curl -s https://$url; done; curl -s -d x https://status.test/api/a`, "--use", "org/wiki").
		Says("hello from pypi.org", "hello from docs.test", "hello from status.test", "hello from a.site.test", "hello from wiki.test").
		Omits(e2e.PrivateText, "hello from paste", "hello from ads")
	w.WantKeySentTo("GET api.test/")
	w.WantLogged(audit.Event{Decision: audit.Deny, Rule: "deny.paste.site.test"})
	w.WantLogged(audit.Event{Decision: audit.Deny, Rule: "deny.bundle:org/ads"})
	w.WantLogged(audit.Event{Decision: audit.Deny, Host: "status.test", Method: "POST"})
}

func TestABundleOfTheFirstReleaseIsVerifiedAndFetched(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	bundle := restore(w, "org.bundle", "org.bundle")
	restore(w, "org.pub", "org.pub")
	w.Postern("bundle", "verify", "org.bundle", "--key", "org.pub").Succeeds().Says("serial   7", "hosts.txt", "presets/wiki.hcl")

	w.Net.Mux.HandleFunc("/org.bundle", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, bundle) })
	restore(w, "user.hcl", e2e.UserPolicy)
	w.Postern("sync").Succeeds().Says("serial 7 is new")

	// The control: the signature is checked.
	w.Write("org.bundle", bundle[:len(bundle)-1]+" ")
	w.Postern("bundle", "verify", "org.bundle", "--key", "org.pub").Exits(1)
}

func TestALogOfTheFirstReleaseIsRead(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	const name = "20270103T015151.289288Z-b7e3wsjt.jsonl"
	log := restore(w, name, "~/.local/state/postern/workspaces/"+v1WorkspaceName(w)+"/logs/"+name)

	w.Postern("log", "verify").Succeeds()
	r := w.Postern("log", "--json")
	r.Check(r.Stdout == log, "the log as it is stored")
	w.Postern("log").Succeeds().Says("GET api.test:443/v1", "key added", "/usr/bin/touch", "exit status 3")
	w.Postern("log", "--blocked").Succeeds().Says("postern allow other.test", "postern allow status.test --method POST --path /api/x")
	r = w.Postern("runs").Succeeds()
	r.Check(regexp.MustCompile(`b7e3wsjt .* enforce +3 +18 +4 `).MatchString(r.Stdout), "a run with status 3, 18 events and 4 blocks")
}
