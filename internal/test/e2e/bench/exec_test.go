//go:build linux

package bench

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const recordExec = "audit {\nrecord = [\"exec\"]\narguments = true\n}\n"

// recordingOrNot are runs that differ only in whether programs are recorded. Their ratio is reported as xunrecorded.
func (a arena) recordingOrNot() []contender {
	a.Write("~/recorded.hcl", recordExec)
	return []contender{
		{name: "postern", prefix: []string{e2e.Binary(), "run", "--policy", a.Path("~/recorded.hcl"), "--"}},
		{name: "unrecorded", prefix: []string{e2e.Binary(), "run", "--"}},
	}
}

// BenchmarkRecordedGoBuild is BenchmarkGoBuild with and without exec events.
func BenchmarkRecordedGoBuild(b *testing.B) {
	a := arena{e2e.WorldOn(testnet.NewForBenchmark(b), b, false)}
	compare(b, a.recordingOrNot(), a.goBuild())
}

// BenchmarkRecordedExecs is the worst case: a thousand programs that do nothing. Its seconds are milliseconds a program.
func BenchmarkRecordedExecs(b *testing.B) {
	a := arena{e2e.WorldOn(testnet.NewForBenchmark(b), b, false)}
	compare(b, a.recordingOrNot(), a.job("for i in $(seq 1000); do /bin/true; done; echo done", "done"))
}

// BenchmarkRecordedConnections has each of a thousand connections named by its program, or not.
func BenchmarkRecordedConnections(b *testing.B) {
	a := arena{e2e.NewWorld(b, false)}
	a.Policy(`allow "docs" { hosts = ["docs.test"] }`)
	compare(b, a.recordingOrNot(), a.job(`curl -fs -H 'Connection: close' 'http://docs.test/[1-1000]' | wc -l`, "1000"))
}
