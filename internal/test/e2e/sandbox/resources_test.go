//go:build linux

package sandbox

import (
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// In these tests postern shares its cgroup with the test. So they show the rlimits, unless that is the machine's root cgroup.

func TestMemoryIsLimited(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		take := func(mebibytes string) string { return e2e.Python(`b"x" * (` + mebibytes + ` << 20)`) }
		w.Inside(take("150")).Succeeds().Omits("resources")
		w.Policy(`resources { memory = "100MiB" }`)
		w.Inside(take("10")).Succeeds().Says("postern: resources, by ", "100MiB")
		w.Inside("ulimit -d unlimited; " + take("150")).Fails()
		if e := w.WantLogged(audit.Event{Kind: audit.Policy, Reason: audit.Limit}); !strings.Contains(e.Message, "100MiB") {
			w.Errorf("the log says %q", e.Message)
		}
	})
}

func TestRuntimesThatReserveAddressSpaceStartUnderAMemoryLimit(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("node", "go")
	w.Policy(recordExec + "resources {\nmemory = \"1GiB\"\nprocesses = 200\n}")
	w.Inside("node -p 6*7 && go version >/dev/null").Succeeds().Prints("42")
	onlyExec(w, "node")
}

func TestProcessesAreLimited(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		forks := e2e.Python(`import os, signal
for n in range(60):
    try:
        if os.fork() == 0: signal.pause()
    except BlockingIOError: print("stopped", "in time" if 10 <= n <= 25 else n); break
else: print("all")`)
		w.Inside(forks).Prints("all")
		w.Policy("resources { processes = 20 }")
		r := w.Inside(forks, "--quiet")
		if w.Root && !r.Shows("stopped in time") {
			r.Exits(125).Prints("").Says("policy.hcl:1: can't limit processes")
		} else {
			r.Succeeds().Prints("stopped in time")
		}
	})
}

func TestLimitedCommandStartsLikeAnyOther(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	state := func() e2e.Result {
		return w.Postern("run", "grep", "-E", "^(SigBlk|SigIgn|TracerPid)", "/proc/self/status")
	}
	plain := state().Succeeds()
	w.Policy(`resources { memory = "1GiB" }` + "\n" + denyTouch)
	state().Prints(strings.TrimSpace(plain.Stdout))
	w.Postern("run", "no-such-command").Exits(127)
	w.Postern("run", "touch", "forbidden").Exits(126)
	w.Write("bare", "exit 7")
	w.Must(os.Chmod(w.Path("bare"), 0o755))
	w.Postern("run", "./bare").Exits(7)
}

func TestTimeIsLimited(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(`resources { time = "1h" }`)
	w.Inside("exit 3").Exits(3).Says("the run is ended after 1h")

	w.Write("postern.hcl", `resources { time = "200ms" }`)
	w.Inside("sleep 600", "--trust", "--quiet").Exits(124).Says("the run has used its 200ms")
	w.WantLogged(audit.Event{Kind: audit.Policy, Reason: audit.Timeout})
	if end := w.Events()[len(w.Events())-1]; end.Exit == nil || *end.Exit != 124 {
		t.Errorf("the last record is %+v", end)
	}
}

func TestTimeLimitKillsWhatOutlastsSIGTERM(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(`resources { time = "2s" }`)
	// On a machine so slow that SIGTERM comes before the shell is ready, only the status is known.
	r := w.Inside(`trap 'echo warned' TERM; echo ready; for i in $(seq 600); do sleep 0.1; done`).Exits(124)
	if strings.HasPrefix(r.Stdout, "ready") {
		r.Prints("ready\nwarned")
	}
}
