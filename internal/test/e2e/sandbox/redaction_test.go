//go:build linux

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

// madeUpToken has the shape of one of GitHub's.
var madeUpToken = "ghp_" + strings.Repeat("Made0Up12", 4)

func TestInitsPolicyWatchesNoExec(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.postern("init").succeeds()
	// A process can have one seccomp listener, so this succeeds only if no exec waits for postern.
	w.inside(python(takeListener)).succeeds()
	w.write("job.sh", "curl -s -u me:hunter2 file:///dev/null; touch made")
	w.inside("sh job.sh").succeeds()
	w.postern("log", "--json").says(`"made"`).omits("hunter2", `"exec"`)

	w.policy(recordExec)
	w.inside(python(takeListener)).fails()
}

func TestArgumentsAreLoggedOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("job.sh", "/bin/echo private; touch forbidden private")
	w.policy(`audit { record = ["exec"] }` + "\n" + denyTouch)
	w.inside("sh job.sh").says("blocked touch forbidden private")
	w.postern("log", "--json").says("echo", "touch", "sh job.sh").omits("private")

	w.policy(recordExec + denyTouch)
	w.inside("sh job.sh").fails()
	w.postern("log").says("echo private", "touch forbidden private")
}

func TestLoggedCommandsHoldNoSecret(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	const stored, fetched = "made-up-stored-value", "made-up-fetched-value"
	w.outside("echo " + stored + " | " + binary() + " secret set tracker").succeeds()
	w.write("~/vault", fetched)
	const fromStore = "credential \"a\" {\nhosts = [\"a.test\"]\nsecret = store(\"tracker\")\n}\n"
	fromCommand := "credential \"b\" {\nhosts = [\"b.test\"]\nsecret = command(\"cat\", \"" + w.path("~/vault") + "\")\n}\n"
	line := []string{"/bin/echo", "--verbose", "ordinary.txt", stored, "-u", "me:hunter2", "https://me:hunter2@a.test/", "--password", "hunter2", madeUpToken}
	run := func(args ...string) result {
		w.Helper()
		w.postern(slices.Concat([]string{"run", "--"}, line, args)...).succeeds().says("me:hunter2", madeUpToken)
		log := w.postern("log", "--json").says("--verbose")
		log.omits(stored, fetched, "hunter2", madeUpToken)
		return log
	}

	w.policy(fromStore)
	run().says("ordinary.txt", "https://me:[redacted]@a.test/")
	// The program that gives a secret is not run for the log's sake, so any word may be that secret.
	w.policy(fromStore + fromCommand)
	run(fetched).omits("ordinary.txt")
	w.policy(recordExec + fromStore + fromCommand)
	run(fetched)
	if args := w.onlyExec("echo").Args; !slices.Contains(args, "ordinary.txt") {
		t.Errorf("the arguments are %q", args)
	}
}

func TestLoggedPathsHoldNoToken(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy("audit { record = [\"file\"] }\nallow \"docs\" {\nhosts = [\"docs.test\"]\npaths = [\"/open/**\"]\n}\n")
	w.write("job.sh", "touch "+madeUpToken+".txt; curl -fsS https://docs.test/open/"+madeUpToken+" https://docs.test/closed/"+madeUpToken+"/x")
	w.inside("sh job.sh").fails().says("postern allow docs.test --method GET --path '/closed/*/x'")
	w.postern("log", "--json").omits(madeUpToken)
	w.logged(audit.Event{Kind: audit.HTTP, Decision: audit.Allow, Path: "/open/[redacted]"})
	w.logged(audit.Event{Kind: audit.File, Path: "[redacted].txt"})

	w.postern("allow", "docs.test", "--method", "GET", "--path", "/closed/*/x").succeeds()
	w.inside("sh job.sh").succeeds()
}
