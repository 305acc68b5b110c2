//go:build linux

package agents

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

// timeHook prints how many milliseconds each call takes, from the start of the process to its end.
const timeHook = `import subprocess, sys, time
for _ in range(%d):
    start = time.perf_counter()
    reply = subprocess.run([%q, "hook", "claude-code"], stdin=open("request.json"), stdout=subprocess.PIPE, check=True).stdout
    print((time.perf_counter() - start) * 1000)
    assert b"is denied" in reply
`

// BenchmarkHook has a trusted policy with a preset and 200 command rules. The target is 15 ms.
func BenchmarkHook(b *testing.B) {
	for _, where := range []string{"outside", "inside"} {
		b.Run(where, func(b *testing.B) {
			w := e2e.NewWorld(b, false)
			var allow, deny strings.Builder
			for n := range 100 {
				fmt.Fprintf(&allow, "\"tool%d run *\",\n", n)
				fmt.Fprintf(&deny, "\"tool%d drop --force *\",\n", n)
			}
			w.Write("postern.hcl", fmt.Sprintf("use = [\"claude-code\"]\n%scommands {\nallow = [%s]\ndeny = [%s]\n}", gatePolicy, &allow, &deny))
			w.Postern("trust").Succeeds()
			w.Write("request.json", shellCall("claude-code", `git status && tool7 run "$(tool8 run x)" | env sh -c 'terraform apply'`))
			var r e2e.Result
			if calls := max(b.N, 100); where == "inside" {
				r = w.Inside(e2e.Python(fmt.Sprintf(timeHook, calls, "postern")))
			} else {
				r = w.Outside(e2e.Python(fmt.Sprintf(timeHook, calls, e2e.Binary())))
			}
			var times []float64
			for field := range strings.FieldsSeq(r.Succeeds().Stdout) {
				ms, err := strconv.ParseFloat(field, 64)
				w.Must(err)
				times = append(times, ms)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(times), "ms")
		})
	}
}
