//go:build linux

package policy

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestWhyListsTheRunsBlocks(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(e2e.Credential("api", "api.test", ""))
		r := w.StartShell("--quiet")
		r.Do("postern why").Succeeds().Prints("nothing was blocked")
		r.Do("curl -s https://docs.test/ https://docs.test/ https://api.test/; getent hosts db.test")
		r.Do("postern why").Says("docs.test:443 (2 times)", "postern allow docs.test", "postern allow db.test", `credential "api" has no secret`)
		r.Do("curl -sS http://postern.invalid/why").Says("postern allow docs.test")
		for host, want := range map[string]string{"docs.test": "curl", "db.test": "getent"} {
			if e := w.WantLogged(audit.Event{Host: host}); e.Program != want {
				w.Errorf("%s was asked for by %q, want %q", host, e.Program, want)
			}
		}
		w.Postern("why").Exits(1).Says("postern log --blocked")
	})
}

func TestRequestAsksForAWholePlan(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(allowDocs + askDeploys + `deny "bad" { hosts = ["bad.test"] }` + "\n" + `ask "shy" { hosts = ["shy.test"] }` + "\n" +
			e2e.Credential("api", "api.test", "inject_only = true"))
		r := w.StartShell()
		r.Do("postern request docs.test --reason read").Succeeds().Prints("allowed")
		for args, want := range map[string]string{
			"a.test": "--reason is needed", "a.test bad.test --reason x": "no approval lifts that", "'*.test' --reason x": "wildcard",
			"'a b' --reason x": "is not a request", "$(seq -f h%g.test 21) --reason x": "1 to 20 hosts",
		} {
			r.Do("postern request " + args).Exits(1).Says(want)
		}

		const plan = `postern request a.test docs.test b.test:8443 https://api.test/v1 shy.test --reason "$(printf 'ship\033[2J it')"`
		r.Begin(plan)
		q := w.AwaitQuestion(1)
		if !slices.Equal(q.Hosts, []string{"a.test", "api.test", "b.test:8443", "shy.test"}) || !slices.Equal(q.Credentials, []string{"api"}) {
			w.Errorf("the question is %+v", q)
		}
		w.Postern("approvals").Says(`the sandbox says: "ship\x1b[2J it"`).Omits("\x1b")
		w.Postern("approve", "--once", q.ID).Exits(1).Says("can't be approved once")
		w.Postern("reject", q.ID).Succeeds()
		r.End().Exits(1).Says("was rejected")
		r.Do("curl -sSf https://a.test/").Fails()
		w.WantNoPackets()

		r.Begin(plan)
		w.Postern("approve", w.AwaitQuestion(1).ID).Succeeds().Says("for the run")
		r.End().Succeeds()
		r.Do("for host in a.test b.test:8443 shy.test api.test; do curl -sSf https://$host/; done").Succeeds().Omits("curl:")
		r.Do("curl -sSf https://b.test/").Fails()
		r.Do(plan).Succeeds()
		// A rule about some requests still has them asked about.
		r.Begin(deploy)
		w.Postern("reject", w.AwaitQuestion(1).ID).Succeeds()
		r.End().Fails()
		r.Wait()
		w.Inside("curl -sSf https://a.test/").Fails()
	})
}

// answerAt is a client of a run's control socket.
func answerAt(socket, id string) string {
	return fmt.Sprintf(`python3 -c "import os, socket; os.chdir('%s'); s = socket.socket(socket.AF_UNIX); s.connect('%s');`+
		` s.send(b'{\"V\":1,\"Op\":\"answer\",\"Question\":\"%s\",\"Answer\":{\"decision\":\"allow\"}}'); print(s.recv(999))"`,
		filepath.Dir(socket), filepath.Base(socket), id)
}

func TestNothingInsideCanAnswerOrAllow(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.local/state/notes", "")
		w.Policy("mode = \"ask\"\nallow \"host\" { hosts = [\"localhost:*\"] }\nfilesystem { read = [\"~/.local\", \"~/.config\"] }")
		r := w.StartShell()
		r.Do("curl -sSf https://docs.test/ >/tmp/got & client=$!")
		q := w.AwaitQuestion(1)
		socket := w.Path("~/.local/state/postern/control/" + q.Run + ".sock")
		for _, command := range []string{"approve " + q.ID, "allow docs.test", "allow --global docs.test", "approvals", "ui --no-open"} {
			r.Do("postern " + command).Fails().Says("no effect from inside")
		}
		// That guard is only a courtesy.
		r.Do("unset POSTERN_RUN; postern approve " + q.ID).Fails().Says("no question")
		r.Do("postern allow docs.test; postern allow --global docs.test; XDG_STATE_HOME=/tmp XDG_CONFIG_HOME=/tmp postern allow --project docs.test")
		w.AwaitEvent(audit.Policy, audit.Kept, "not trusted")
		r.Do("rm postern.hcl").Succeeds()
		r.Do(answerAt(socket, q.ID)).Fails().Says("FileNotFoundError")
		r.Do("curl -sSf -d '{}' http://postern.invalid/approve/" + q.ID).Fails()

		// Another sandbox, with a state directory of its own, is even granted the socket.
		w.Write("~/other/policy.hcl", fmt.Sprintf("filesystem { sockets = [%q] }", socket))
		other := w.Sandboxed(answerAt(socket, q.ID), "--policy", w.Path("~/other/policy.hcl"))
		other.Env = slices.Concat(w.Env, []string{"XDG_STATE_HOME=" + w.Path("~/other/state"), "XDG_CONFIG_HOME=" + w.Path("~/other/config")})
		w.Run(other).Says("outside any sandbox")
		w.AwaitQuestion(1)
		w.WantNoPackets()

		w.Outside(answerAt(socket, q.ID)).Says("Answered")
		r.Do("wait $client").Succeeds()
	})
}
