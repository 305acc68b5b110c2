//go:build linux

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

// In these tests postern shares its cgroup with the test. So they show the rlimits, unless that is the machine's root cgroup.

func TestMemoryIsLimited(t *testing.T) {
	eachUser(t, func(w *world) {
		take := func(mebibytes string) string { return python(`b"x" * (` + mebibytes + ` << 20)`) }
		w.inside(take("150")).succeeds().omits("resources")
		w.policy(`resources { memory = "100MiB" }`)
		w.inside(take("10")).succeeds().says("postern: resources, by ", "100MiB")
		w.inside("ulimit -d unlimited; " + take("150")).fails()
		if e := w.logged(audit.Event{Kind: audit.Policy, Reason: audit.Limit}); !strings.Contains(e.Message, "100MiB") {
			w.Errorf("the log says %q", e.Message)
		}
	})
}

func TestRuntimesThatReserveAddressSpaceStartUnderAMemoryLimit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("node", "go")
	w.policy(recordExec + "resources {\nmemory = \"1GiB\"\nprocesses = 200\n}")
	w.inside("node -p 6*7 && go version >/dev/null").succeeds().prints("42")
	w.onlyExec("node")
}

func TestProcessesAreLimited(t *testing.T) {
	eachUser(t, func(w *world) {
		forks := python(`import os, signal
for n in range(60):
    try:
        if os.fork() == 0: signal.pause()
    except BlockingIOError: print("stopped", "in time" if 10 <= n <= 25 else n); break
else: print("all")`)
		w.inside(forks).prints("all")
		w.policy("resources { processes = 20 }")
		r := w.inside(forks, "--quiet")
		if w.root && !r.shows("stopped in time") {
			r.exits(125).prints("").says("policy.hcl:1: can't limit processes")
		} else {
			r.succeeds().prints("stopped in time")
		}
	})
}

func TestLimitedCommandStartsLikeAnyOther(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	state := func() result {
		return w.postern("run", "grep", "-E", "^(SigBlk|SigIgn|TracerPid)", "/proc/self/status")
	}
	plain := state().succeeds()
	w.policy(`resources { memory = "1GiB" }` + "\n" + denyTouch)
	state().prints(strings.TrimSpace(plain.stdout))
	w.postern("run", "no-such-command").exits(127)
	w.postern("run", "touch", "forbidden").exits(126)
	w.write("bare", "exit 7")
	w.must(os.Chmod(w.path("bare"), 0o755))
	w.postern("run", "./bare").exits(7)
}

func TestTimeIsLimited(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(`resources { time = "1h" }`)
	w.inside("exit 3").exits(3).says("the run is ended after 1h")

	w.write("postern.hcl", `resources { time = "200ms" }`)
	w.inside("sleep 600", "--trust", "--quiet").exits(124).says("the run has used its 200ms")
	w.logged(audit.Event{Kind: audit.Policy, Reason: audit.Timeout})
	if end := w.events()[len(w.events())-1]; end.Exit == nil || *end.Exit != 124 {
		t.Errorf("the last record is %+v", end)
	}
}

func TestTimeLimitKillsWhatOutlastsSIGTERM(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(`resources { time = "2s" }`)
	// On a machine so slow that SIGTERM comes before the shell is ready, only the status is known.
	r := w.inside(`trap 'echo warned' TERM; echo ready; for i in $(seq 600); do sleep 0.1; done`).exits(124)
	if strings.HasPrefix(r.stdout, "ready") {
		r.prints("ready\nwarned")
	}
}
