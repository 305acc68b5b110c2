//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// benchEachUser gives each user a trusted policy with a rule and a credential.
func benchEachUser(b *testing.B, bench func(*testing.B, *world)) {
	for _, name := range []string{"user", "root"} {
		b.Run(name, func(b *testing.B) {
			w := newWorld(b, name == "root")
			// Both then start with the machine's own roots, whose size counts.
			w.env = []string{"PATH=" + systemPath, "HOME=" + w.home, "API_KEY=" + key}
			w.write("postern.hcl", credential("api", "api.test", "")+`allow "docs" { hosts = ["docs.test"] }`)
			w.postern("trust").succeeds()
			bench(b, w)
		})
	}
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

func (w *world) mebibytes(pids []string, field string) (total float64) {
	for _, pid := range pids {
		_, rest, _ := strings.Cut(w.read("/proc/"+pid+"/smaps_rollup"), "\n"+field+":")
		var kibibytes float64
		_, err := fmt.Sscan(rest, &kibibytes)
		w.must(err)
		total += kibibytes / 1024
	}
	return total
}

// BenchmarkRefusal reports the slowest refusal of each kind, as a client inside sees it.
func BenchmarkRefusal(b *testing.B) {
	const client = `import socket, time, urllib.request
def raw(address): socket.create_connection(address).recv(1)
for name, attempt in dict(
    dns=lambda: socket.gethostbyname("other.test"), address=lambda: raw(("203.0.113.10", 443)),
    port=lambda: raw(("docs.test", 22)), connect=lambda: urllib.request.urlopen("https://other.test/"),
    http=lambda: urllib.request.urlopen("http://other.test/"),
).items():
    for _ in range(20):
        start = time.perf_counter()
        try: attempt()
        except OSError: print(name, (time.perf_counter() - start) * 1000)
        else: exit(name + " was not refused")`
	benchEachUser(b, func(b *testing.B, w *world) {
		slowest := map[string]float64{}
		for b.Loop() {
			for line := range strings.Lines(w.inside(python(client)).succeeds().stdout) {
				var name string
				var ms float64
				_, err := fmt.Sscan(line, &name, &ms)
				w.must(err)
				slowest[name] = max(slowest[name], ms)
			}
		}
		w.silent()
		b.ReportMetric(0, "ns/op")
		for name, ms := range slowest {
			b.ReportMetric(ms, name+"-max-ms")
		}
	})
}
