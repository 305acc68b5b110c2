//go:build linux

package fleet

import (
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestGatewaysClientsGetNothingOfTheOperators(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeCA(w)
	w.Env = append(w.Env, "MINE="+e2e.Key)
	personal := keyFor("MINE") + `
		mode = "monitor"
		use  = ["pypi", "cargo"]
		allow "mine" { hosts = ["mine.test"] }
		deny "never" { hosts = ["never.test"] }
		environment { set = { PERSONAL = "yes" } }
		client "ci" {
			allow "answered" { hosts = ["answered.test"] }
		}
		`
	w.Policy(personal)
	w.Postern("allow", "workspace.test").Succeeds()
	w.Write("~/gateway.hcl", "use = [\"pypi\"]\n"+`allow "all" { hosts = ["open.test", "never.test"] }`+"\n"+byCertificate("ci", ""))
	g, ci := newGateway(w, "--policy", w.Path("~/gateway.hcl")), clientCert(w, "ci")
	check := func() {
		for _, host := range []string{"api.test", "mine.test", "workspace.test", "unnamed.test", "index.crates.io"} {
			g.curl(ci+"http://"+host+"/").Says("no rule allows it", "knows you as ci").Omits("postern allow")
		}
		g.curl(ci + "https://api.test/").Fails()
		g.curl(ci + "http://never.test/").Says("never").Omits("hello")
		g.curl(ci + "http://open.test/ http://answered.test/").Prints("hello from open.test\nhello from answered.test")
		g.curl(ci + "http://postern.invalid/attach/v1").Says("roots").Omits("PERSONAL")
	}
	check()
	g.curl(ci + "https://pypi.org/simple/")
	if g.records(func(e audit.Event) bool { return e.Host == "pypi.org" && e.Decision == audit.Allow }) == nil {
		t.Error("a preset that both policies use is lost")
	}
	w.Policy(personal + `allow "later" { hosts = ["unnamed.test"] }`)
	g.wantLogged("", audit.Reloaded, "")
	check()
	g.stop().Succeeds()

	// The operator can still name that file as the gateway's.
	w.Policy(keyFor("MINE") + byCertificate("ci", ""))
	g = newGateway(w)
	g.curl(ci + "https://api.test/").Prints("hello from api.test")
	w.WantKeySentTo("GET api.test/")
	g.stop().Succeeds()
}
