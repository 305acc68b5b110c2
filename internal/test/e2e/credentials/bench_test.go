//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// BenchmarkEventDelay has a client inside compare its clock with the time in each server-sent event.
func BenchmarkEventDelay(b *testing.B) {
	const client = `import sys, time, urllib.request
for line in urllib.request.urlopen(sys.argv[1]):
    if line.strip(): print((time.time_ns() - int(line.split()[1])) / 1e6)`
	w := newWorld(b, false)
	w.env = append(w.env, "API_KEY="+key)
	w.policy(credential("api", "api.test", "") + `allow "docs" { hosts = ["docs.test"] }`)
	w.net.Mux.HandleFunc("/events", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Type", "text/event-stream")
		body, push, end := packing(rw, r.URL.RawQuery)
		defer end()
		for range 200 {
			time.Sleep(5 * time.Millisecond)
			fmt.Fprintf(body, "data: %d %s\n\n", time.Now().UnixNano(), key)
			push()
		}
	})
	delays := map[string][]float64{}
	for b.Loop() {
		for name, url := range map[string]string{"tunnel": "docs.test/events", "scrubbed": "api.test/events", "gzip": "api.test/events?gzip"} {
			for line := range strings.FieldsSeq(w.inside(python(client) + " https://" + url).succeeds().stdout) {
				ms, err := strconv.ParseFloat(line, 64)
				w.must(err)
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
	piece := []byte(strings.Repeat(`{"id":1,"text":"some words to search"},`, 25641) + key)
	for _, encoding := range []string{"identity", "gzip", "br", "zstd"} {
		b.Run(encoding, func(b *testing.B) {
			w := newWorld(b, false)
			w.env = append(w.env, "API_KEY="+key)
			w.policy(credential("api", "api.test", ""))
			w.net.Mux.HandleFunc("/large", func(rw http.ResponseWriter, _ *http.Request) {
				body, _, end := packing(rw, encoding)
				defer end()
				for range 1000 {
					_, _ = body.Write(piece)
				}
			})
			var added []float64
			for b.Loop() {
				p := w.start(w.sandboxed(`curl -sS https://api.test/; read _; curl -sS https://api.test/large | tr , '\n' | grep -Fc "$API_KEY"; read _`))
				p.expect("hello from api.test")
				peak := func() (kibibytes float64) {
					_, rest, _ := strings.Cut(w.read(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)), "VmHWM:")
					_, err := fmt.Sscan(rest, &kibibytes)
					w.must(err)
					return kibibytes
				}
				before := peak()
				p.proceed()
				p.expect("1000")
				added = append(added, (peak()-before)/1024)
				p.wait()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(slices.Max(added), "added-MiB")
		})
	}
}
