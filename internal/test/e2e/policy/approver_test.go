//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/util/sessionbus"
)

func TestAnApproverCommand(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/bin/approve", `#!/bin/sh
cat >>"$HOME/asked"
case "$POSTERN_QUESTION" in
yes.test*) echo run ;;
named.test*) echo '{"decision": "allow", "by": "ops"}' ;;
no.test*) echo deny ;;
broken.test*) echo once; exit 3 ;;
odd.test*) echo maybe ;;
slow.test*) echo $$ >"$HOME/slow"; sleep 600 ;;
esac`)
		w.must(os.Chmod(w.path("~/bin/approve"), 0o755))
		w.policy("mode = \"ask\"\napprover { command = [\"~/bin/approve\"] }")
		r := w.liveRun()
		r.do("curl -sSf https://yes.test/ && curl -sSf https://yes.test/ && curl -sSf https://named.test/").succeeds()
		r.do("curl -sSf https://no.test/").fails()
		if asked := w.read("~/asked"); strings.Count(asked, "\n") != 3 || !strings.Contains(asked, `"host":"named.test"`) {
			w.Errorf("the approver was asked %s", asked)
		}
		if e := w.logged(audit.Event{Kind: audit.Approval, Host: "named.test"}); e.By != "command:ops" {
			w.Errorf("the answer is logged as %+v", e)
		}
		// None of these is a yes, and the user can still answer.
		for _, name := range []string{"silent", "broken", "odd", "slow"} {
			r.begin("curl -sSf https://" + name + ".test/")
			q := w.awaitQuestion(1)
			w.eventually("the approver has the question", func() bool { return strings.Contains(w.read("~/asked"), q.ID) })
			w.eventually("it has done what it does", func() bool {
				return strings.Contains(w.postern("log", "--json").stdout, "gave no answer to "+q.ID) || name == "silent" || name == "slow" && w.outside("test -s ~/slow").status == 0
			})
			w.postern("reject", q.ID).succeeds()
			r.end().fails()
		}
		w.eventually("the slow one is ended", func() bool { return w.outside("kill -0 $(cat ~/slow)").status != 0 })
		r.wait().says("exit status 3", "its answer is none of")
	})
}

func TestTheSandboxCannotBeTheApprover(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("approve.sh", "echo always")
		w.policy(fmt.Sprintf("mode = \"ask\"\napprover { command = [\"sh\", %q] }", w.path("approve.sh")))
		w.inside("true").exits(125).says("approver depends on", "which the sandbox could change")
		w.write("~/approve.sh", "echo once")
		const outside = "mode = \"ask\"\napprover { command = [\"sh\", \"~/approve.sh\"] }"
		w.policy(outside)
		w.inside("curl -sSf https://docs.test/").succeeds()

		w.policy("")
		w.write("postern.hcl", outside)
		w.postern("trust").exits(1).says("an approver answers for you")
		w.inside("true", "--trust").exits(125).says("an approver answers for you")
		w.write("postern.hcl", "allow \"x\" {\nhosts = [\"api.test\"]\napproves = [\"ask.deploys\"]\n}")
		w.inside("true", "--trust").exits(125).says("belongs in your own policy")
	})
}

func TestAnApproverWebhook(t *testing.T) {
	eachUser(t, func(w *world) {
		w.net.Mux.HandleFunc("POST hooks.test/made-up-path", func(rw http.ResponseWriter, r *http.Request) {
			var q approval.Question
			switch {
			case json.NewDecoder(r.Body).Decode(&q) != nil || r.Header.Get("Authorization") != "Bearer "+key:
				rw.WriteHeader(http.StatusUnauthorized)
			case q.Host == "yes.test":
				fmt.Fprint(rw, `{"decision": "allow", "scope": "always", "by": "ops"}`)
			case q.Host == "no.test":
				fmt.Fprint(rw, `{"decision": "deny"}`)
			default:
				http.Error(rw, "allow", http.StatusInternalServerError)
			}
		})
		w.env = append(w.env, "HOOK_TOKEN="+key)
		w.policy("mode = \"ask\"\nenvironment { pass = [\"HOOK_*\"] }\napprover {\nurl = \"https://hooks.test/made-up-path\"\ntoken = env(\"HOOK_TOKEN\")\n}")
		r := w.liveRun()
		r.do("env; curl -sSf https://yes.test/").succeeds().omits(key)
		r.do("curl -sSf https://no.test/").fails()
		if e := w.logged(audit.Event{Kind: audit.Approval, Host: "yes.test"}); e.By != "webhook:ops" || e.Scope != audit.Always {
			w.Errorf("the answer is logged as %+v", e)
		}
		w.postern("explain", "yes.test").succeeds()
		r.begin("curl -sSf https://broken.test/")
		w.awaitEvent(audit.Approval, audit.Unanswered, "hooks.test answered 500")
		w.postern("reject", w.awaitQuestion(1).ID).succeeds()
		r.end().fails()
		r.wait().says("hooks.test answered 500").omits("made-up-path", key)
	})
}

// A noticeBoard is the desktop's service for notices.
type noticeBoard struct{ shown, closed chan string }

func (b noticeBoard) Notify(_ string, _ uint32, _, _, body string, _ []string, _ map[string]dbus.Variant, _ int32) (uint32, *dbus.Error) {
	b.shown <- body
	return 7, nil
}

func (b noticeBoard) CloseNotification(id uint32) *dbus.Error {
	b.closed <- fmt.Sprint(id)
	return nil
}

func TestADesktopNotice(t *testing.T) {
	t.Parallel()
	w := newWorld(t, true) // the bus takes only its own user, and the service is this process
	w.startSessionBus()
	bus, err := sessionbus.Connect(t.Context(), w.env)
	w.must(err)
	board := noticeBoard{make(chan string, 1), make(chan string, 1)}
	w.must(bus.Export(board, "/org/freedesktop/Notifications", "org.freedesktop.Notifications"))
	_, err = bus.RequestName("org.freedesktop.Notifications", 0)
	w.must(err)

	r := w.liveRun("--mode", "ask")
	r.begin("curl -sSf 'http://docs.test/<b>'")
	q := w.awaitQuestion(1)
	if body, want := receive(w, board.shown), "GET docs.test:80/&lt;b&gt;\npostern approve "+q.ID; body != want {
		w.Errorf("the notice says %q, want %q", body, want)
	}
	w.postern("approve", q.ID).succeeds()
	if id := receive(w, board.closed); id != "7" {
		w.Errorf("notice %s was taken down", id)
	}
}
