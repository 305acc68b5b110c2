//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
)

func TestAdminLayer(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(`allow "mine" { hosts = ["b.test"] }`)
		w.postern("explain", "b.test").succeeds()
		w.adminFile("hosts.txt", "a.test\n")
		w.adminPolicy("allow \"org\" { hosts_file = \"hosts.txt\" }\ndeny \"no\" { hosts = [\"b.test\"] }")
		w.inside("curl -sSf https://b.test/").fails()
		w.silent()
		w.inside("curl -sSf https://a.test/").succeeds()
		if e := w.logged(audit.Event{Kind: audit.Connect, Rule: "allow.org"}); e.Layer != "admin" || e.Source != "/etc/postern/policy.hcl:1" {
			w.Errorf("the event cites %s in the %s layer", e.Source, e.Layer)
		}
		w.write("~/other.hcl", `allow "other" { hosts = ["b.test"] }`)
		w.postern("explain", "--policy", w.path("~/other.hcl"), "b.test").exits(1).says("deny.no")
		w.postern("check", "/etc/postern/policy.hcl").succeeds().omits("trust")
		w.env = append(w.env, "XDG_CONFIG_HOME=/etc")
		w.postern("check").succeeds().says("2 rules")
	})
}

func TestAdminFileMustBeRootsAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	list := w.adminFile("lists/hosts.txt", "a.test\n")
	w.must(os.Symlink("lists/hosts.txt", filepath.Join(w.adminDir(), "link.txt")))
	file := w.adminFile("policy.hcl", `allow "org" { hosts_file = "link.txt" }`)
	w.inside("true").succeeds()
	for path, mode := range map[string]os.FileMode{file: 0o644, list: 0o644, filepath.Dir(list): 0o755, w.adminDir(): 0o755} {
		for _, bit := range []os.FileMode{0o020, 0o002} {
			w.must(os.Chmod(path, mode|bit))
			w.inside("echo ran").exits(125).says("others than root can write to /etc/postern").prints("")
		}
		w.must(os.Chmod(path, mode))
	}
	if testnet.HasUsers() {
		for _, path := range []string{file, list, w.adminDir(), filepath.Join(w.adminDir(), "link.txt")} {
			w.must(testnet.GiveToUser(path))
			w.inside("true").exits(125).says("belongs to user 4242, not to root")
			w.must(os.Lchown(path, 0, 0))
		}
		w.must(os.Chmod(file, 0o600))
		w.inside("true").exits(125).says("/etc/postern/policy.hcl", "permission denied")
	}
	w.write("~/hosts.txt", "a.test\n")
	for _, text := range []string{`allow "org" { hosts_file = "~/hosts.txt" }`, `allow "org" {`} {
		w.adminPolicy(text)
		w.inside("true").exits(125)
		w.postern("check").exits(1)
		w.postern("explain", "a.test").exits(2)
		r := w.postern("serve", "--socket", w.path("~/door"))
		r.check(r.status > 0, "serve to stop").says("policy")
	}
	w.must(os.Remove(file))
	w.must(os.Symlink("gone.hcl", file))
	w.inside("true").exits(125).says("can't read /etc/postern/gone.hcl")
}
