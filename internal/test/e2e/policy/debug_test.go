//go:build linux

package policy

import (
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestDebugOutputFollowsStartUpAReloadAndADial(t *testing.T) {
	session := func(env ...string) e2e.Result {
		w := e2e.NewWorld(t, false)
		w.Env = append(append(w.Env, "API_KEY="+e2e.Key), env...)
		credential := e2e.Credential("api", "api.test", "")
		w.Policy(credential)
		r := w.StartShell("--quiet")
		w.Policy(credential + "\n" + allowDocs)
		w.AwaitEvent(audit.Policy, audit.Reloaded, "")
		r.Do(`curl -sSf -H "Authorization: Bearer $API_KEY" https://api.test/`).Succeeds()
		w.WantKeySentTo("GET api.test/")
		if env != nil { // A refused reload prints a notice even with --quiet, so the control has none.
			w.Policy(credential + "\nalow \"oops\" {}\n")
			w.AwaitEvent(audit.Policy, audit.Kept, `did you mean "allow"`)
		}
		return r.Wait().Succeeds()
	}

	debug := session("POSTERN_LOG=debug")
	debug.Omits(e2e.Key)
	rest := debug.Stderr
	for _, want := range []string{
		"policy file loaded", "policy.hcl",
		"sandbox started", "posture=full",
		"audit log opened",
		"listening", "for=proxy",
		"starting the command",
		"reloading the policy", "policy.hcl changed", "reload accepted",
		"dialled", "target=api.test:443",
		"reloading the policy", "reload refused a change", "did you mean",
		"the command ended", "status=0",
		"cleaning up", "step=sandbox",
	} {
		_, after, found := strings.Cut(rest, want)
		if !found {
			t.Fatalf("want %q next in the debug output:\n%s", want, debug.Stderr)
		}
		rest = after
	}

	if control := session(); control.Stderr != "" {
		t.Errorf("without POSTERN_LOG, stderr has:\n%s", control.Stderr)
	}
}
