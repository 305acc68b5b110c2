//go:build linux

package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
)

// BenchmarkReload reports the longest time from the start of a change to its effect inside.
func BenchmarkReload(b *testing.B) {
	benchEachUser(b, func(b *testing.B, w *e2e.World) {
		w.ServeEndless()
		r := w.StartShell()
		samples := map[string][]float64{}
		measure := func(name string, change, effect func()) {
			start := time.Now()
			change()
			effect()
			samples[name] = append(samples[name], time.Since(start).Seconds()*1000)
		}
		succeeded := func() { r.End().Says("hello") }
		for b.Loop() {
			r.Begin(e2e.GetUntilAllowed("http://a.test/"))
			measure("allow", func() { w.Postern("allow", "a.test").Succeeds() }, succeeded)
			r.Download("-k https://a.test/endless")
			measure("deny", func() { w.Postern("deny", "a.test").Succeeds() }, r.WantDownloadCut)
			r.Begin(e2e.GetUntilAllowed("http://b.test/"))
			measure("edit-allow", func() { w.Policy(`allow "b" { hosts = ["b.test"] }`) }, succeeded)
			r.Download("-k https://b.test/endless")
			measure("edit-remove", func() { w.Policy("") }, r.WantDownloadCut)
		}
		b.ReportMetric(0, "ns/op")
		for name, ms := range samples {
			b.ReportMetric(slices.Max(ms), name+"-max-ms")
		}
	})
}
