//go:build linux

package bench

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

	"github.com/postern/postern/internal/test/e2e"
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
	w := e2e.NewWorld(b, false)
	w.Must(err)
	w.ServeEndless()
	w.Net.Mux.HandleFunc("/cut", func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(rw, "half")
		e2e.Flush(rw)
		panic(http.ErrAbortHandler)
	})
	script, err := os.ReadFile("testdata/soak.py")
	w.Must(err)
	w.Write("soak.py", string(script))
	rules := soakPolicy + e2e.Credential("api", "api.example.test", "")
	w.Policy(rules)
	// The runtime then writes its heap and its goroutines to stderr.
	w.Env = append(w.Env, "API_KEY="+e2e.Key, "GODEBUG=gctrace=1,schedtrace=1000,scheddetail=1")
	trace := w.Path("~/trace")
	cmd := w.Command("sh", "-c", `exec "$0" run -- sh -c "$1" 2>"$2"`, e2e.Binary(), e2e.ShellScript, trace)
	unhurried := exec.Command(cmd.Path, cmd.Args[1:]...)
	unhurried.Dir, unhurried.Env, unhurried.SysProcAttr = cmd.Dir, cmd.Env, cmd.SysProcAttr
	r := w.StartShellWith(unhurried)

	var held []holding
	attempts := 0
	for round := range rounds {
		r.Begin(fmt.Sprintf("python3 soak.py %f %d", length.Seconds()/rounds, round))
		w.Policy(rules + fmt.Sprintf(`allow "round" { hosts = ["r%d.example.test"] }`, round))
		n, err := strconv.Atoi(strings.TrimSpace(r.End().Succeeds().Stdout))
		w.Must(err)
		attempts += n
		held = append(held, resourcesHeld(w, r.Cmd.Process.Pid, trace))
	}
	r.Stdin.Close()
	r.Wait().Succeeds()
	if _, report, found := strings.Cut(w.Read(trace), "DATA RACE"); found {
		b.Fatalf("a race:%.5000s", report)
	}
	w.Postern("log", "verify").Succeeds()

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

// resourcesHeld waits for a whole list of goroutines that was begun after the call.
func resourcesHeld(w *e2e.World, pid int, trace string) holding {
	from := len(w.Read(trace))
	var lists []string
	w.Eventually("two lists of goroutines", func() bool {
		lists = strings.Split(w.Read(trace)[from:], "SCHED ")
		return len(lists) > 2
	})
	const dead = "status=6("
	h := holding{goroutines: strings.Count(lists[1], "\n  G") - strings.Count(lists[1], dead)}
	if live := regexp.MustCompile(`\d+->\d+->(\d+) MB`).FindAllStringSubmatch(w.Read(trace), -1); live != nil {
		h.heapMiB, _ = strconv.Atoi(live[len(live)-1][1])
	}
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	w.Must(err)
	h.descriptors = len(descriptors)
	return h
}
