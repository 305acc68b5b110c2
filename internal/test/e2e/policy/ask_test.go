//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/session/approval"
)

const (
	askDeploys = "ask \"deploys\" {\nhosts = [\"api.test\"]\nmethods = [\"POST\"]\n}\n"
	deploy     = "curl -sS --fail-with-body -d now https://api.test/deploy"
)

func TestARequestWaitsForItsAnswer(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.policy(askDeploys + credential("api", "api.test", ""))
		r := w.liveRun()
		r.begin(deploy + " & " + deploy + " --http1.1; wait")
		q := w.awaitQuestion(2)
		if q.Method != http.MethodPost || q.Path != "/deploy" || q.Rule != "ask.deploys" || !slices.Equal(q.Credentials, []string{"api"}) || q.Program != "curl" {
			w.Errorf("the question is %+v", q)
		}
		w.postern("approvals").says(q.ID, "POST api.test:443/deploy", `USES THE CREDENTIAL "api"`, `approves = ["ask.deploys"]`)
		w.silent()
		w.postern("approve", q.ID).succeeds().says("approved once")
		r.end().prints("hello from api.test\nhello from api.test")
		w.wantKeyed("POST api.test/deploy", "POST api.test/deploy")
		if e := w.logged(audit.Event{Kind: audit.Approval, Decision: audit.Allow}); !strings.HasPrefix(e.By, "cli:") || e.Question != q.ID || e.Scope != audit.Once {
			w.Errorf("the answer is logged as %+v", e)
		}
		w.logged(audit.Event{Kind: audit.HTTP, Decision: audit.Allow, Reason: audit.Approved, Credential: "api"})
		w.postern("approve", q.ID).exits(1).says("no question")

		r.begin(deploy)
		w.postern("reject", w.awaitQuestion(1).ID).succeeds()
		r.end().fails().says("was rejected")

		r.begin(deploy + "/" + strings.Repeat("a", 200) + "/hidden")
		long := w.awaitQuestion(1)
		w.postern("approvals").says("a/hidden")
		w.postern("reject", long.ID).succeeds().says("cut short")
		r.end().fails()

		// What would be refused anyway is not asked about.
		r.do(deploy + ` -H "Authorization: Bearer sk-somebody-elses"`).fails().says("not postern's")
		w.wantKeyed("POST api.test/deploy", "POST api.test/deploy")
		r.wait().says("waiting for approval: POST api.test:443/deploy, with the credential \"api\"", "postern approve "+q.ID)
		w.postern("log", "verify").succeeds()
	})
}

func TestAnApprovalCoversNoHiddenMethod(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/approve.sh", "echo once")
	w.policy(askDeploys + `approver { command = ["sh", "~/approve.sh"] }`)
	for _, mode := range []string{"enforce", "ask"} {
		w.inside(deploy+" -H X-HTTP-Method-Override:DELETE", "--mode", mode).fails().says("an override header names another method")
	}
	w.silent()
	w.inside(deploy + " -H X-HTTP-Method-Override:POST").succeeds()
}

func TestAnAnswerLastsForTheRunOrAlways(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(askDeploys)
		r := w.liveRun()
		r.begin(deploy)
		w.postern("approve", "--run", w.awaitQuestion(1).ID).succeeds()
		r.end().succeeds()
		w.postern("allow", "other.test").succeeds()
		r.do(deploy).succeeds()
		r.do("curl -sSf https://api.test/deploy").fails().says("403")

		r.begin(deploy + "/else")
		w.postern("reject", "--run", w.awaitQuestion(1).ID).succeeds()
		r.end().fails()
		r.do(deploy+"/else").fails().says("forbids it", "which no rule undoes")

		// No rule can hold this path without matching others.
		r.begin(deploy + "/*")
		q := w.awaitQuestion(1)
		w.postern("approve", "--always", q.ID).exits(1).says("only once")
		w.postern("approve", q.ID).succeeds()
		r.end().succeeds()
		r.wait()

		r = w.liveRun()
		r.begin(deploy)
		w.postern("approve", "--always", w.awaitQuestion(1).ID).succeeds()
		r.end().succeeds()
		r.wait()
		w.inside(deploy).succeeds()
		w.postern("explain", "POST", "https://api.test/deploy/else").exits(1).says("ask POST")
	})
}

func TestAskMode(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveEndless()
		w.serveTCP(":7000", func(c net.Conn) { _, _ = c.Write([]byte("the server speaks first\n")) })
		w.policy(`deny "bad" { hosts = ["bad.test"] }`)
		w.net.Name("inner.test", "10.0.0.5")
		r := w.liveRun("--mode", "ask")
		for _, client := range []string{
			"curl -sSf https://docs.test/", "curl -sSf http://docs.test/", "curl -sSf --noproxy '*' https://docs.test/",
			"curl -sSf --noproxy '*' http://docs.test/ http://docs.test/same-connection", "curl -sSf --noproxy '*' http://docs.test:8080/",
			`curl -sSf -x "socks5h://${HTTP_PROXY#*//}" https://docs.test/`,
			`python3 -c "import socket; s = socket.create_connection(('docs.test', 7000)); s.shutdown(1); assert s.recv(99)"`,
		} {
			before := len(w.net.Questions())
			r.begin(client)
			q := w.awaitQuestion(1)
			if len(w.net.Questions()) != before {
				w.Errorf("%s: its name was looked up before the answer", client)
			}
			w.postern("approve", q.ID).succeeds()
			r.end().succeeds()
		}
		r.do("curl -sS https://bad.test/").fails().says("403")
		r.begin("curl -sS https://inner.test/")
		w.postern("approve", w.awaitQuestion(1).ID).succeeds()
		r.end().fails()
		w.logged(audit.Event{Decision: audit.Deny, Host: "inner.test", Reason: audit.SpecialAddress})

		// A rule answers what is waiting.
		r.begin("curl -sSf https://a.test/")
		w.awaitQuestion(1)
		w.postern("allow", "a.test").succeeds()
		r.end().succeeds()
		r.begin("curl -sSf https://b.test/")
		w.awaitQuestion(1)
		w.postern("deny", "b.test").succeeds()
		r.end().fails()
		w.wantNoQuestion()
	})
}

func TestARequestThatWasGivenUpIsNotSentLater(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(askDeploys)
		r := w.liveRun()
		r.do(deploy + " --http1.1 & client=$!")
		w.awaitQuestion(1)
		r.do("kill $client; wait")
		w.postern("approve", w.awaitQuestion(0).ID).succeeds()
		w.silent()

		// The approval is kept for one retry.
		r.do(deploy).succeeds()
		r.do(deploy + " >/dev/null 2>&1 &")
		w.awaitQuestion(1)
		r.wait()
		if got := len(w.net.Requests()); got != 1 {
			w.Errorf("%d requests were sent, want 1", got)
		}
		w.wantNoQuestion()
		w.postern("log", "verify").succeeds()
	})
}

func TestAQuestionTimesOut(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(askDeploys + `approver { timeout = "100ms" }`)
		w.inside(deploy).fails().says("nobody approved it within 100ms")
		if e := w.logged(audit.Event{Kind: audit.Approval, Decision: audit.Deny}); e.By != "timeout" {
			w.Errorf("the time-out is logged as %+v", e)
		}
		w.silent()
	})
}

func TestTheQueueIsBounded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	r := w.liveRun("--mode", "ask")
	r.do("curl -s -Z --parallel-immediate --parallel-max 40 'https://h[1-32].test/' >/dev/null &")
	w.eventually("the queue is full", func() bool { return len(w.questions()) == 32 })
	r.do("curl -sS http://one-more.test/").says("too many are waiting")
	w.postern("reject", w.questions()[0].ID).succeeds()
	r.do("curl -sS http://one-more.test/ &")
	w.eventually("there is room again", func() bool {
		return slices.ContainsFunc(w.questions(), func(q approval.Question) bool { return q.Host == "one-more.test" })
	})
	w.silent()
}

func TestWatchingApprovals(t *testing.T) {
	eachUser(t, func(w *world) {
		r := w.liveRun("--mode", "ask")
		feed := w.start(w.command(binary(), "approvals", "--watch", "--json"))
		w.Cleanup(func() { _ = feed.cmd.Process.Kill(); feed.wait() })
		screen := w.onTerminal(w.command(binary(), "approvals", "--watch"))

		r.begin("curl -sSf https://docs.test/")
		var q approval.Question
		w.must(json.NewDecoder(bufio.NewReader(feed.stdout)).Decode(&q))
		screen.await(q.ID + "  docs.test:443")
		screen.await("[s]kip: ")
		screen.answer("r\n", "approved for the run: docs.test:443")
		r.end().succeeds()

		r.begin("curl -sSf https://other.test/")
		screen.await("[s]kip: ")
		w.postern("reject", w.awaitQuestion(1).ID).succeeds()
		screen.await("is no longer waiting")
		r.end().fails()
	})
}

func TestMonitorRelaxesOnlyWhatNoRuleMatches(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.net.Name("inner.test", "10.0.0.5")
		w.policy(`deny "bad" { hosts = ["bad.test"] }` + "\n" + `approver { timeout = "50ms" }` + "\n" + `ask "shy" { hosts = ["shy.test"] }` + "\n" +
			credential("api", "api.test", "inject_only = true") + "allow \"read\" {\nhosts = [\"api.test\"]\nmethods = [\"GET\"]\n}")
		w.inside("curl -sSf https://docs.test/").fails()
		r := w.liveRun("--mode", "monitor")
		for _, host := range []string{"bad.test", "shy.test", "inner.test", "10.0.0.5", "localhost:8080"} {
			r.do("curl -sSf --noproxy '' http://" + host + "/").fails().says("403")
		}
		if got := w.net.Requests(); got != nil {
			w.Errorf("the origins got %v", got)
		}
		r.do("curl -sSf https://docs.test/ && curl -sSf --noproxy '*' https://docs.test:8443/").succeeds()
		w.logged(audit.Event{Kind: audit.Connect, Decision: audit.Monitor, Reason: audit.NoRule, Host: "docs.test", Port: 8443})
		r.do(`curl -sSf -H "Authorization: Bearer $API_KEY" https://api.test/read`).succeeds()
		r.do(`curl -sSf -H "Authorization: Bearer $API_KEY" -X DELETE https://api.test/all`).succeeds()
		w.wantKeyed("GET api.test/read")
		r.wait().says("monitor mode (--mode)", "4 requests matched no rule")
		w.inside("true", "--mode", "monitr").exits(125).says(`did you mean "monitor"`)
	})
}

func TestNoModeOpensTheCompanyProxy(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "HTTPS_PROXY=http://corp.test:3128", "NO_PROXY=.test")
		for _, mode := range []string{"monitor", "ask"} {
			w.inside("curl -sS -x http://corp.test:3128 https://bad.test/", "--mode", mode).fails().says("the proxy that postern itself goes through")
		}
		w.silent()
	})
}
