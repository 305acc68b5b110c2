//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const soakPolicy = `
allow "docs" { hosts = ["docs.example.test", "docs.example.test:8444"] }
allow "many" {
  hosts   = ["*.many.example.test"]
  inspect = true
}
deny "admin" {
  hosts = ["api.example.test"]
  paths = ["/admin"]
}
audit { record = ["exec", "file"] }
`

// A holding is what the supervisor has between two rounds of traffic.
type holding struct{ heapMiB, goroutines, descriptors int }

// BenchmarkSoak sends mixed traffic through one run for POSTERN_SOAK, reloading its policy
// as it goes, and fails if the supervisor grows. make soak gives it a binary with the race detector.
func BenchmarkSoak(b *testing.B) {
	const rounds = 20
	length, err := time.ParseDuration(cmp.Or(os.Getenv("POSTERN_SOAK"), "10m"))
	w := newWorld(b, false)
	w.must(err)
	w.serveEndless()
	w.net.Mux.HandleFunc("/cut", func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(rw, "half")
		flush(rw)
		panic(http.ErrAbortHandler)
	})
	script, err := os.ReadFile("testdata/soak.py")
	w.must(err)
	w.write("soak.py", string(script))
	rules := soakPolicy + credential("api", "api.example.test", "")
	w.policy(rules)
	// The runtime then writes its heap and its goroutines to stderr.
	w.env = append(w.env, "API_KEY="+key, "GODEBUG=gctrace=1,schedtrace=1000,scheddetail=1")
	trace := w.path("~/trace")
	cmd := w.command("sh", "-c", `exec "$0" run -- sh -c "$1" 2>"$2"`, binary(), liveScript, trace)
	unhurried := exec.Command(cmd.Path, cmd.Args[1:]...)
	unhurried.Dir, unhurried.Env, unhurried.SysProcAttr = cmd.Dir, cmd.Env, cmd.SysProcAttr
	r := w.startLive(unhurried)

	var held []holding
	attempts := 0
	for round := range rounds {
		r.begin(fmt.Sprintf("python3 soak.py %f %d", length.Seconds()/rounds, round))
		w.policy(rules + fmt.Sprintf(`allow "round" { hosts = ["r%d.example.test"] }`, round))
		n, err := strconv.Atoi(strings.TrimSpace(r.end().succeeds().stdout))
		w.must(err)
		attempts += n
		held = append(held, w.holding(r.cmd.Process.Pid, trace))
	}
	r.stdin.Close()
	r.wait().succeeds()
	if _, report, found := strings.Cut(w.read(trace), "DATA RACE"); found {
		b.Fatalf("a race:%.5000s", report)
	}
	w.postern("log", "verify").succeeds()

	b.Logf("%d attempts; after each round: %v", attempts, held)
	// The first quarter fills the caches.
	early, late := held[rounds/4:rounds/2], held[rounds-rounds/4:]
	for unit, of := range map[string]func(holding) int{
		"heap-MiB":    func(h holding) int { return h.heapMiB },
		"goroutines":  func(h holding) int { return h.goroutines },
		"descriptors": func(h holding) int { return h.descriptors },
	} {
		less := func(a, b holding) int { return of(a) - of(b) }
		before, after := of(slices.MaxFunc(early, less)), of(slices.MinFunc(late, less))
		if after > before+before/10+1 {
			b.Errorf("%s grew from %d to %d", unit, before, after)
		}
		b.ReportMetric(float64(of(held[rounds-1])), unit)
	}
}

// holding waits for a whole list of goroutines that was begun after the call.
func (w *world) holding(pid int, trace string) holding {
	from := len(w.read(trace))
	var lists []string
	w.eventually("two lists of goroutines", func() bool {
		lists = strings.Split(w.read(trace)[from:], "SCHED ")
		return len(lists) > 2
	})
	const dead = "status=6("
	h := holding{goroutines: strings.Count(lists[1], "\n  G") - strings.Count(lists[1], dead)}
	if live := regexp.MustCompile(`\d+->\d+->(\d+) MB`).FindAllStringSubmatch(w.read(trace), -1); live != nil {
		h.heapMiB, _ = strconv.Atoi(live[len(live)-1][1])
	}
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	w.must(err)
	h.descriptors = len(descriptors)
	return h
}
