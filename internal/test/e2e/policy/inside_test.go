//go:build linux

package e2e

import (
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

func TestWhyListsTheRunsBlocks(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(credential("api", "api.test", ""))
		r := w.liveRun("--quiet")
		r.do("postern why").succeeds().prints("nothing was blocked")
		r.do("curl -s https://docs.test/ https://docs.test/ https://api.test/; getent hosts db.test")
		r.do("postern why").says("docs.test:443 (2 times)", "postern allow docs.test", "postern allow db.test", `credential "api" has no secret`)
		r.do("curl -sS http://postern.invalid/why").says("postern allow docs.test")
		for host, want := range map[string]string{"docs.test": "curl", "db.test": "getent"} {
			if e := w.logged(audit.Event{Host: host}); e.Program != want {
				w.Errorf("%s was asked for by %q, want %q", host, e.Program, want)
			}
		}
		w.postern("why").exits(1).says("postern log --blocked")
	})
}

func TestRequestAsksForAWholePlan(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.policy(allowDocs + askDeploys + `deny "bad" { hosts = ["bad.test"] }` + "\n" + `ask "shy" { hosts = ["shy.test"] }` + "\n" +
			credential("api", "api.test", "inject_only = true"))
		r := w.liveRun()
		r.do("postern request docs.test --reason read").succeeds().prints("allowed")
		for args, want := range map[string]string{
			"a.test": "--reason is needed", "a.test bad.test --reason x": "no approval lifts that", "'*.test' --reason x": "wildcard",
			"'a b' --reason x": "is not a request", "$(seq -f h%g.test 21) --reason x": "1 to 20 hosts",
		} {
			r.do("postern request " + args).exits(1).says(want)
		}

		const plan = `postern request a.test docs.test b.test:8443 https://api.test/v1 shy.test --reason "$(printf 'ship\033[2J it')"`
		r.begin(plan)
		q := w.awaitQuestion(1)
		if !slices.Equal(q.Hosts, []string{"a.test", "api.test", "b.test:8443", "shy.test"}) || !slices.Equal(q.Credentials, []string{"api"}) {
			w.Errorf("the question is %+v", q)
		}
		w.postern("approvals").says(`the sandbox says: "ship\x1b[2J it"`).omits("\x1b")
		w.postern("approve", "--once", q.ID).exits(1).says("can't be approved once")
		w.postern("reject", q.ID).succeeds()
		r.end().exits(1).says("was rejected")
		r.do("curl -sSf https://a.test/").fails()
		w.silent()

		r.begin(plan)
		w.postern("approve", w.awaitQuestion(1).ID).succeeds().says("for the run")
		r.end().succeeds()
		r.do("for host in a.test b.test:8443 shy.test api.test; do curl -sSf https://$host/; done").succeeds().omits("curl:")
		r.do("curl -sSf https://b.test/").fails()
		r.do(plan).succeeds()
		// A rule about some requests still has them asked about.
		r.begin(deploy)
		w.postern("reject", w.awaitQuestion(1).ID).succeeds()
		r.end().fails()
		r.wait()
		w.inside("curl -sSf https://a.test/").fails()
	})
}

// answerAt is a client of a run's control socket.
func answerAt(socket, id string) string {
	return fmt.Sprintf(`python3 -c "import os, socket; os.chdir('%s'); s = socket.socket(socket.AF_UNIX); s.connect('%s');`+
		` s.send(b'{\"V\":1,\"Op\":\"answer\",\"Question\":\"%s\",\"Answer\":{\"decision\":\"allow\"}}'); print(s.recv(999))"`,
		filepath.Dir(socket), filepath.Base(socket), id)
}

func TestNothingInsideCanAnswerOrAllow(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/.local/state/notes", "")
		w.policy("mode = \"ask\"\nallow \"host\" { hosts = [\"localhost:*\"] }\nfilesystem { read = [\"~/.local\", \"~/.config\"] }")
		r := w.liveRun()
		r.do("curl -sSf https://docs.test/ >/tmp/got & client=$!")
		q := w.awaitQuestion(1)
		socket := w.path("~/.local/state/postern/control/" + q.Run + ".sock")
		for _, command := range []string{"approve " + q.ID, "allow docs.test", "allow --global docs.test", "approvals", "ui --no-open"} {
			r.do("postern " + command).fails().says("no effect from inside")
		}
		// That guard is only a courtesy.
		r.do("unset POSTERN_RUN; postern approve " + q.ID).fails().says("no question")
		r.do("postern allow docs.test; postern allow --global docs.test; XDG_STATE_HOME=/tmp XDG_CONFIG_HOME=/tmp postern allow --project docs.test")
		w.awaitEvent(audit.Policy, audit.Kept, "not trusted")
		r.do("rm postern.hcl").succeeds()
		r.do(answerAt(socket, q.ID)).fails().says("FileNotFoundError")
		r.do("curl -sSf -d '{}' http://postern.invalid/approve/" + q.ID).fails()

		// Another sandbox, with a state directory of its own, is even granted the socket.
		w.write("~/other/policy.hcl", fmt.Sprintf("filesystem { sockets = [%q] }", socket))
		other := w.sandboxed(answerAt(socket, q.ID), "--policy", w.path("~/other/policy.hcl"))
		other.Env = slices.Concat(w.env, []string{"XDG_STATE_HOME=" + w.path("~/other/state"), "XDG_CONFIG_HOME=" + w.path("~/other/config")})
		w.run(other).says("outside any sandbox")
		w.awaitQuestion(1)
		w.silent()

		w.outside(answerAt(socket, q.ID)).says("Answered")
		r.do("wait $client").succeeds()
	})
}

func TestNothingInsideReachesThePage(t *testing.T) {
	eachUser(t, func(w *world) {
		w.net.Name("alias.test", "127.0.0.1")
		w.policy("allow \"host\" {\nhosts = [\"localhost:*\", \"127.0.0.1:*\", \"0.0.0.0:*\", \"alias.test:*\"]\naddresses = [\"127.0.0.0/8\"]\n}")
		r := w.liveRun()
		page := w.start(w.command(binary(), "ui", "--no-open"))
		w.Cleanup(func() { _ = page.cmd.Process.Kill() })
		line, err := page.stdout.ReadString('\n')
		w.must(err)
		link, err := url.Parse(strings.TrimSpace(line))
		w.must(err)
		w.postern("allow", "localhost:"+link.Port()).succeeds()
		clients := []string{
			"curl -sS", "curl -sS --noproxy ''", "curl -sS --noproxy '' -p", `curl -sS --unix-socket "$POSTERN_SOCKET"`,
			`curl -sS --noproxy '' -x "socks5h://${HTTP_PROXY#*//}"`,
		}
		for _, client := range clients {
			for _, host := range []string{"localhost", "127.0.0.1", "0.0.0.0", "alias.test"} {
				r.do(fmt.Sprintf("%s -f 'http://%s:%s%s'", client, host, link.Port(), link.RequestURI())).fails()
			}
		}
		for _, e := range w.events() {
			if e.Kind == audit.Result {
				w.Errorf("something was dialled: %+v", e)
			}
		}
		w.logged(audit.Event{Decision: audit.Deny, Reason: audit.Control})
		w.outside("curl -sSf '" + link.String() + "'").succeeds() // the token is unspent

		// Once the page is gone, even by a kill, the port is one like any other.
		w.must(page.cmd.Process.Kill())
		page.wait()
		w.secretDaemon(nil, "python3", "-m", "http.server", "-b", "127.0.0.1", link.Port())
		r.do(getUntilAllowed("http://localhost:" + link.Port() + "/")).says("Directory listing")
		for _, client := range clients {
			r.do(client + " -f http://localhost:" + link.Port() + "/").succeeds()
		}
	})
}
