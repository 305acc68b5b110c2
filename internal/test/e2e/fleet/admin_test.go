//go:build linux

package fleet

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

func TestAdminLayer(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(`allow "mine" { hosts = ["b.test"] }`)
		w.Postern("explain", "b.test").Succeeds()
		w.AdminFile("hosts.txt", "a.test\n")
		w.AdminPolicy("allow \"org\" { hosts_file = \"hosts.txt\" }\ndeny \"no\" { hosts = [\"b.test\"] }")
		w.Inside("curl -sSf https://b.test/").Fails()
		w.WantNoPackets()
		w.Inside("curl -sSf https://a.test/").Succeeds()
		if e := w.WantLogged(audit.Event{Kind: audit.Connect, Rule: "allow.org"}); e.Layer != "admin" || e.Source != "/etc/postern/policy.hcl:1" {
			w.Errorf("the event cites %s in the %s layer", e.Source, e.Layer)
		}
		w.Write("~/other.hcl", `allow "other" { hosts = ["b.test"] }`)
		w.Postern("explain", "--policy", w.Path("~/other.hcl"), "b.test").Exits(1).Says("deny.no")
		w.Postern("check", "/etc/postern/policy.hcl").Succeeds().Omits("trust")
		w.Env = append(w.Env, "XDG_CONFIG_HOME=/etc")
		w.Postern("check").Succeeds().Says("2 rules")
	})
}

func TestAdminFileMustBeRootsAlone(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	list := w.AdminFile("lists/hosts.txt", "a.test\n")
	w.Must(os.Symlink("lists/hosts.txt", filepath.Join(w.AdminDir(), "link.txt")))
	file := w.AdminFile("policy.hcl", `allow "org" { hosts_file = "link.txt" }`)
	w.Inside("true").Succeeds()
	for path, mode := range map[string]os.FileMode{file: 0o644, list: 0o644, filepath.Dir(list): 0o755, w.AdminDir(): 0o755} {
		for _, bit := range []os.FileMode{0o020, 0o002} {
			w.Must(os.Chmod(path, mode|bit))
			w.Inside("echo ran").Exits(125).Says("others than root can write to /etc/postern").Prints("")
		}
		w.Must(os.Chmod(path, mode))
	}
	if testnet.HasUsers() {
		for _, path := range []string{file, list, w.AdminDir(), filepath.Join(w.AdminDir(), "link.txt")} {
			w.Must(testnet.GiveToUser(path))
			w.Inside("true").Exits(125).Says("belongs to user 4242, not to root")
			w.Must(os.Lchown(path, 0, 0))
		}
		w.Must(os.Chmod(file, 0o600))
		w.Inside("true").Exits(125).Says("/etc/postern/policy.hcl", "permission denied")
	}
	w.Write("~/hosts.txt", "a.test\n")
	for _, text := range []string{`allow "org" { hosts_file = "~/hosts.txt" }`, `allow "org" {`} {
		w.AdminPolicy(text)
		w.Inside("true").Exits(125)
		w.Postern("check").Exits(1)
		w.Postern("explain", "a.test").Exits(2)
		r := w.Postern("serve", "--socket", w.Path("~/door"))
		r.Check(r.Status > 0, "serve to stop").Says("policy")
	}
	w.Must(os.Remove(file))
	w.Must(os.Symlink("gone.hcl", file))
	w.Inside("true").Exits(125).Says("can't read /etc/postern/gone.hcl")
}
