//go:build linux

package policy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/test/e2e"
)

func TestAnApproverCommand(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/bin/approve", `#!/bin/sh
cat >>"$HOME/asked"
case "$POSTERN_QUESTION" in
yes.test*) echo run ;;
named.test*) echo '{"decision": "allow", "by": "ops"}' ;;
no.test*) echo deny ;;
broken.test*) echo once; exit 3 ;;
odd.test*) echo maybe ;;
slow.test*) echo $$ >"$HOME/slow"; sleep 600 ;;
esac`)
		w.Must(os.Chmod(w.Path("~/bin/approve"), 0o755))
		w.Policy("mode = \"ask\"\napprover { command = [\"~/bin/approve\"] }")
		r := w.StartShell()
		r.Do("curl -sSf https://yes.test/ && curl -sSf https://yes.test/ && curl -sSf https://named.test/").Succeeds()
		r.Do("curl -sSf https://no.test/").Fails()
		if asked := w.Read("~/asked"); strings.Count(asked, "\n") != 3 || !strings.Contains(asked, `"host":"named.test"`) {
			w.Errorf("the approver was asked %s", asked)
		}
		if e := w.WantLogged(audit.Event{Kind: audit.Approval, Host: "named.test"}); e.By != "command:ops" {
			w.Errorf("the answer is logged as %+v", e)
		}
		// None of these is a yes, and the user can still answer.
		for _, name := range []string{"silent", "broken", "odd", "slow"} {
			r.Begin("curl -sSf https://" + name + ".test/")
			q := w.AwaitQuestion(1)
			w.Eventually("the approver has the question", func() bool { return strings.Contains(w.Read("~/asked"), q.ID) })
			w.Eventually("it has done what it does", func() bool {
				return strings.Contains(w.Postern("log", "--json").Stdout, "gave no answer to "+q.ID) || name == "silent" || name == "slow" && w.Outside("test -s ~/slow").Status == 0
			})
			w.Postern("reject", q.ID).Succeeds()
			r.End().Fails()
		}
		w.Eventually("the slow one is ended", func() bool { return w.Outside("kill -0 $(cat ~/slow)").Status != 0 })
		r.Wait().Says("exit status 3", "its answer is none of")
	})
}

func TestTheSandboxCannotBeTheApprover(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("approve.sh", "echo always")
		w.Policy(fmt.Sprintf("mode = \"ask\"\napprover { command = [\"sh\", %q] }", w.Path("approve.sh")))
		w.Inside("true").Exits(125).Says("approver depends on", "which the sandbox could change")
		w.Write("~/approve.sh", "echo once")
		const outside = "mode = \"ask\"\napprover { command = [\"sh\", \"~/approve.sh\"] }"
		w.Policy(outside)
		w.Inside("curl -sSf https://docs.test/").Succeeds()

		w.Policy("")
		w.Write("postern.hcl", outside)
		w.Postern("trust").Exits(1).Says("an approver answers for you")
		w.Inside("true", "--trust").Exits(125).Says("an approver answers for you")
		w.Write("postern.hcl", "allow \"x\" {\nhosts = [\"api.test\"]\napproves = [\"ask.deploys\"]\n}")
		w.Inside("true", "--trust").Exits(125).Says("belongs in your own policy")
	})
}

func TestAnApproverWebhook(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Net.Mux.HandleFunc("POST hooks.test/made-up-path", func(rw http.ResponseWriter, r *http.Request) {
			var q approval.Question
			switch {
			case json.NewDecoder(r.Body).Decode(&q) != nil || r.Header.Get("Authorization") != "Bearer "+e2e.Key:
				rw.WriteHeader(http.StatusUnauthorized)
			case q.Host == "yes.test":
				fmt.Fprint(rw, `{"decision": "allow", "scope": "always", "by": "ops"}`)
			case q.Host == "no.test":
				fmt.Fprint(rw, `{"decision": "deny"}`)
			default:
				http.Error(rw, "allow", http.StatusInternalServerError)
			}
		})
		w.Env = append(w.Env, "HOOK_TOKEN="+e2e.Key)
		w.Policy("mode = \"ask\"\nenvironment { pass = [\"HOOK_*\"] }\napprover {\nurl = \"https://hooks.test/made-up-path\"\ntoken = env(\"HOOK_TOKEN\")\n}")
		r := w.StartShell()
		r.Do("env; curl -sSf https://yes.test/").Succeeds().Omits(e2e.Key)
		r.Do("curl -sSf https://no.test/").Fails()
		if e := w.WantLogged(audit.Event{Kind: audit.Approval, Host: "yes.test"}); e.By != "webhook:ops" || e.Scope != audit.Always {
			w.Errorf("the answer is logged as %+v", e)
		}
		w.Postern("explain", "yes.test").Succeeds()
		r.Begin("curl -sSf https://broken.test/")
		w.AwaitEvent(audit.Approval, audit.Unanswered, "hooks.test answered 500")
		w.Postern("reject", w.AwaitQuestion(1).ID).Succeeds()
		r.End().Fails()
		r.Wait().Says("hooks.test answered 500").Omits("made-up-path", e2e.Key)
	})
}
