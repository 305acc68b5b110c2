//go:build linux

package e2e

import (
	"slices"
	"testing"
	"time"
)

// BenchmarkReload reports the longest time from the start of a change to its effect inside.
func BenchmarkReload(b *testing.B) {
	benchEachUser(b, func(b *testing.B, w *world) {
		w.serveEndless()
		r := w.liveRun()
		samples := map[string][]float64{}
		measure := func(name string, change, effect func()) {
			start := time.Now()
			change()
			effect()
			samples[name] = append(samples[name], time.Since(start).Seconds()*1000)
		}
		succeeded := func() { r.end().says("hello") }
		for b.Loop() {
			r.begin(getUntilAllowed("http://a.test/"))
			measure("allow", func() { w.postern("allow", "a.test").succeeds() }, succeeded)
			r.download("-k https://a.test/endless")
			measure("deny", func() { w.postern("deny", "a.test").succeeds() }, r.wantDownloadCut)
			r.begin(getUntilAllowed("http://b.test/"))
			measure("edit-allow", func() { w.policy(`allow "b" { hosts = ["b.test"] }`) }, succeeded)
			r.download("-k https://b.test/endless")
			measure("edit-remove", func() { w.policy("") }, r.wantDownloadCut)
		}
		b.ReportMetric(0, "ns/op")
		for name, ms := range samples {
			b.ReportMetric(slices.Max(ms), name+"-max-ms")
		}
	})
}
