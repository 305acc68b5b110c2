//go:build linux

package credentials

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
)

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

// BenchmarkEventDelay has a client inside compare its clock with the time in each server-sent event.
func BenchmarkEventDelay(b *testing.B) {
	const client = `import sys, time, urllib.request
for line in urllib.request.urlopen(sys.argv[1]):
    if line.strip(): print((time.time_ns() - int(line.split()[1])) / 1e6)`
	w := e2e.NewWorld(b, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Policy(e2e.Credential("api", "api.test", "") + `allow "docs" { hosts = ["docs.test"] }`)
	w.Net.Mux.HandleFunc("/events", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Type", "text/event-stream")
		body, push, end := packing(rw, r.URL.RawQuery)
		defer end()
		for range 200 {
			time.Sleep(5 * time.Millisecond)
			fmt.Fprintf(body, "data: %d %s\n\n", time.Now().UnixNano(), e2e.Key)
			push()
		}
	})
	delays := map[string][]float64{}
	for b.Loop() {
		for name, url := range map[string]string{"tunnel": "docs.test/events", "scrubbed": "api.test/events", "gzip": "api.test/events?gzip"} {
			for line := range strings.FieldsSeq(w.Inside(e2e.Python(client) + " https://" + url).Succeeds().Stdout) {
				ms, err := strconv.ParseFloat(line, 64)
				w.Must(err)
				delays[name] = append(delays[name], ms)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, ms := range delays {
		b.ReportMetric(median(ms), name+"-median-ms")
		b.ReportMetric(slices.Sorted(slices.Values(ms))[len(ms)*99/100], name+"-p99-ms")
		b.ReportMetric(slices.Max(ms), name+"-max-ms")
	}
}

// BenchmarkLargeReply reports how far a 1 GB reply with keys in it raises the
// supervisor's peak memory above where a small reply left it.
func BenchmarkLargeReply(b *testing.B) {
	piece := []byte(strings.Repeat(`{"id":1,"text":"some words to search"},`, 25641) + e2e.Key)
	for _, encoding := range []string{"identity", "gzip", "br", "zstd"} {
		b.Run(encoding, func(b *testing.B) {
			w := e2e.NewWorld(b, false)
			w.Env = append(w.Env, "API_KEY="+e2e.Key)
			w.Policy(e2e.Credential("api", "api.test", ""))
			w.Net.Mux.HandleFunc("/large", func(rw http.ResponseWriter, _ *http.Request) {
				body, _, end := packing(rw, encoding)
				defer end()
				for range 1000 {
					_, _ = body.Write(piece)
				}
			})
			var added []float64
			for b.Loop() {
				p := w.Start(w.Sandboxed(`curl -sS https://api.test/; read _; curl -sS https://api.test/large | tr , '\n' | grep -Fc "$API_KEY"; read _`))
				p.Expect("hello from api.test")
				peak := func() (kibibytes float64) {
					_, rest, _ := strings.Cut(w.Read(fmt.Sprintf("/proc/%d/status", p.Cmd.Process.Pid)), "VmHWM:")
					_, err := fmt.Sscan(rest, &kibibytes)
					w.Must(err)
					return kibibytes
				}
				before := peak()
				p.Proceed()
				p.Expect("1000")
				added = append(added, (peak()-before)/1024)
				p.Wait()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(slices.Max(added), "added-MiB")
		})
	}
}
