//go:build linux

package logs

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
)

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

// typicalEvent is an agent's traffic: 200 hosts, paths that all differ, and a tenth of it blocked.
func typicalEvent(i int) string {
	const rule = `"reason":"rule","rule":"credential.tracker","layer":"project","source":"postern.hcl:34"`
	host := fmt.Sprintf(`"host":"api-%d.tracker.example"`, i/10%200)
	switch i % 10 {
	case 0:
		return `"kind":"dns","decision":"allow",` + host + `,"type":"A",` + rule
	case 1:
		return `"kind":"connect","door":"direct","decision":"allow",` + host + `,"port":443,` + rule + `,"inspect":true`
	case 2, 4, 6:
		return fmt.Sprintf(`"kind":"http","door":"direct","decision":"allow",%s,"port":443,"method":"GET","path":"/v1/projects/7/issues/%d",%s,"credential":"tracker","inspect":true`, host, i, rule)
	case 9:
		return blockedEvent(i/10, i/10%50)
	}
	return fmt.Sprintf(`"kind":"result","of":%d,%s,"port":443,"address":"203.0.113.10:443","status":200,"sent":412,"received":%d,"ms":%d.25`, i, host, i%99991, i%500)
}

// floodEvent is nine blocks in ten, each of a host that was never seen before.
func floodEvent(i int) string {
	if i%10 == 0 {
		return typicalEvent(i)
	}
	return blockedEvent(i, i)
}

func blockedEvent(i, host int) string {
	const why = `"reason":"no-rule","message":"no rule allows it","program":"node"`
	if i%3 == 0 {
		return fmt.Sprintf(`"kind":"dns","decision":"deny","host":"n%d.metrics.example","type":"AAAA",%s`, host, why)
	}
	return fmt.Sprintf(`"kind":"connect","door":"proxy","decision":"deny","host":"n%d.metrics.example","port":443,%s`, host, why)
}

func writeEvents(w *e2e.World, path string, n int, event func(int) string) {
	f, err := os.Create(path)
	w.Must(err)
	out, start := bufio.NewWriterSize(f, 1<<20), time.Now().UTC()
	for i := range n {
		fmt.Fprintf(out, `{"v":1,"time":"%s","run":"k3x9q2ab","seq":%d,%s,"prev":"%x"}`+"\n",
			start.Add(time.Duration(i)*time.Millisecond).Format("2006-01-02T15:04:05.000Z"), i+1, event(i), sha256.Sum256([]byte(strconv.Itoa(i))))
	}
	w.Must(out.Flush())
	w.Must(f.Close())
}

// measure reports the median time and the highest peak of memory of a postern command.
func measure(w *e2e.World, b *testing.B, want string, args ...string) {
	w.Need("time")
	var wall, cpu []float64
	var peak float64
	for b.Loop() {
		// A child of this process would start out with this process's peak.
		r := w.Run(w.Command(append([]string{"time", "-f", "%e %U %S %M", e2e.Binary()}, args...)...)).Succeeds().Says(want)
		var elapsed, user, system, kibibytes float64
		_, err := fmt.Sscan(r.Stderr, &elapsed, &user, &system, &kibibytes)
		w.Must(err)
		wall, cpu, peak = append(wall, elapsed), append(cpu, user+system), max(peak, kibibytes/1024)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(wall), "wall-s")
	b.ReportMetric(median(cpu), "cpu-s")
	b.ReportMetric(peak, "max-RSS-MiB")
}

// BenchmarkLogBlocked needs 3.5 GB of temporary space.
func BenchmarkLogBlocked(b *testing.B) {
	for _, millions := range []int{1, 10} {
		for name, event := range map[string]func(int) string{"typical": typicalEvent, "flood": floodEvent} {
			b.Run(fmt.Sprintf("%dM/%s", millions, name), func(b *testing.B) {
				w := e2e.NewWorld(b, true)
				writeEvents(w, w.Path("~/big.jsonl"), millions*1e6, event)
				measure(w, b, "postern allow n1.metrics.example", "log", "--blocked", "--file", w.Path("~/big.jsonl"))
			})
		}
	}
}

// BenchmarkRuns lists 10,000 runs of 20 events and one of a million.
func BenchmarkRuns(b *testing.B) {
	w := e2e.NewWorld(b, true)
	w.Inside("true").Succeeds()
	first := listRuns(w)[0]
	for i := range 10000 {
		writeEvents(w, filepath.Join(filepath.Dir(first.File), strings.Replace(filepath.Base(first.File), first.Run, fmt.Sprint("r", i), 1)), 20, typicalEvent)
	}
	writeEvents(w, first.File, 1e6, typicalEvent)
	measure(w, b, "1000000", "runs")
}
