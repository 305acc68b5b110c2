//go:build linux

package sandbox

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// madeUpToken has the shape of one of GitHub's.
var madeUpToken = "ghp_" + strings.Repeat("Made0Up12", 4)

func TestInitsPolicyWatchesNoExec(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Postern("init").Succeeds()
	// A process can have one seccomp listener, so this succeeds only if no exec waits for postern.
	w.Inside(e2e.Python(takeListener)).Succeeds()
	w.Write("job.sh", "curl -s -u me:hunter2 file:///dev/null; touch made")
	w.Inside("sh job.sh").Succeeds()
	w.Postern("log", "--json").Says(`"made"`).Omits("hunter2", `"exec"`)

	w.Policy(recordExec)
	w.Inside(e2e.Python(takeListener)).Fails()
}

func TestArgumentsAreLoggedOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("job.sh", "/bin/echo private; touch forbidden private")
	w.Policy(`audit { record = ["exec"] }` + "\n" + denyTouch)
	w.Inside("sh job.sh").Says("blocked touch forbidden private")
	w.Postern("log", "--json").Says("echo", "touch", "sh job.sh").Omits("private")

	w.Policy(recordExec + denyTouch)
	w.Inside("sh job.sh").Fails()
	w.Postern("log").Says("echo private", "touch forbidden private")
}

func TestLoggedCommandsHoldNoSecret(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	const stored, fetched = "made-up-stored-value", "made-up-fetched-value"
	w.Outside("echo " + stored + " | " + e2e.Binary() + " secret set tracker").Succeeds()
	w.Write("~/vault", fetched)
	const fromStore = "credential \"a\" {\nhosts = [\"a.test\"]\nsecret = store(\"tracker\")\n}\n"
	fromCommand := "credential \"b\" {\nhosts = [\"b.test\"]\nsecret = command(\"cat\", \"" + w.Path("~/vault") + "\")\n}\n"
	line := []string{"/bin/echo", "--verbose", "ordinary.txt", stored, "-u", "me:hunter2", "https://me:hunter2@a.test/", "--password", "hunter2", madeUpToken}
	run := func(args ...string) e2e.Result {
		w.Helper()
		w.Postern(slices.Concat([]string{"run", "--"}, line, args)...).Succeeds().Says("me:hunter2", madeUpToken)
		log := w.Postern("log", "--json").Says("--verbose")
		log.Omits(stored, fetched, "hunter2", madeUpToken)
		return log
	}

	w.Policy(fromStore)
	run().Says("ordinary.txt", "https://me:[redacted]@a.test/")
	// The program that gives a secret is not run for the log's sake, so any word may be that secret.
	w.Policy(fromStore + fromCommand)
	run(fetched).Omits("ordinary.txt")
	w.Policy(recordExec + fromStore + fromCommand)
	run(fetched)
	if args := onlyExec(w, "echo").Args; !slices.Contains(args, "ordinary.txt") {
		t.Errorf("the arguments are %q", args)
	}
}

func TestLoggedPathsHoldNoToken(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy("audit { record = [\"file\"] }\nallow \"docs\" {\nhosts = [\"docs.test\"]\npaths = [\"/open/**\"]\n}\n")
	w.Write("job.sh", "touch "+madeUpToken+".txt; curl -fsS https://docs.test/open/"+madeUpToken+" https://docs.test/closed/"+madeUpToken+"/x")
	w.Inside("sh job.sh").Fails().Says("postern allow docs.test --method GET --path '/closed/*/x'")
	w.Postern("log", "--json").Omits(madeUpToken)
	w.WantLogged(audit.Event{Kind: audit.HTTP, Decision: audit.Allow, Path: "/open/[redacted]"})
	w.WantLogged(audit.Event{Kind: audit.File, Path: "[redacted].txt"})

	w.Postern("allow", "docs.test", "--method", "GET", "--path", "/closed/*/x").Succeeds()
	w.Inside("sh job.sh").Succeeds()
}
