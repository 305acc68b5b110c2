//go:build linux

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// benchEachUser gives each user a trusted policy with a rule and a credential.
func benchEachUser(b *testing.B, bench func(*testing.B, *e2e.World)) {
	for _, name := range []string{"user", "root"} {
		b.Run(name, func(b *testing.B) {
			w := e2e.NewWorld(b, name == "root")
			// Both then start with the machine's own roots, whose size counts.
			w.Env = []string{"PATH=" + e2e.SystemPath, "HOME=" + w.Home, "API_KEY=" + e2e.Key}
			w.Write("postern.hcl", e2e.Credential("api", "api.test", "")+`allow "docs" { hosts = ["docs.test"] }`)
			w.Postern("trust").Succeeds()
			bench(b, w)
		})
	}
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

func mebibytes(w *e2e.World, pids []string, field string) (total float64) {
	for _, pid := range pids {
		_, rest, _ := strings.Cut(w.Read("/proc/"+pid+"/smaps_rollup"), "\n"+field+":")
		var kibibytes float64
		_, err := fmt.Sscan(rest, &kibibytes)
		w.Must(err)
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
	benchEachUser(b, func(b *testing.B, w *e2e.World) {
		slowest := map[string]float64{}
		for b.Loop() {
			for line := range strings.Lines(w.Inside(e2e.Python(client)).Succeeds().Stdout) {
				var name string
				var ms float64
				_, err := fmt.Sscan(line, &name, &ms)
				w.Must(err)
				slowest[name] = max(slowest[name], ms)
			}
		}
		w.WantNoPackets()
		b.ReportMetric(0, "ns/op")
		for name, ms := range slowest {
			b.ReportMetric(ms, name+"-max-ms")
		}
	})
}
