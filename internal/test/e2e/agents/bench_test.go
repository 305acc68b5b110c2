//go:build linux

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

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
			w := newWorld(b, false)
			var allow, deny strings.Builder
			for n := range 100 {
				fmt.Fprintf(&allow, "\"tool%d run *\",\n", n)
				fmt.Fprintf(&deny, "\"tool%d drop --force *\",\n", n)
			}
			w.write("postern.hcl", fmt.Sprintf("use = [\"claude-code\"]\n%scommands {\nallow = [%s]\ndeny = [%s]\n}", gatePolicy, &allow, &deny))
			w.postern("trust").succeeds()
			w.write("request.json", shellCall("claude-code", `git status && tool7 run "$(tool8 run x)" | env sh -c 'terraform apply'`))
			var r result
			if calls := max(b.N, 100); where == "inside" {
				r = w.inside(python(fmt.Sprintf(timeHook, calls, "postern")))
			} else {
				r = w.outside(python(fmt.Sprintf(timeHook, calls, binary())))
			}
			var times []float64
			for field := range strings.FieldsSeq(r.succeeds().stdout) {
				ms, err := strconv.ParseFloat(field, 64)
				w.must(err)
				times = append(times, ms)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(times), "ms")
		})
	}
}
