//go:build linux

package databases

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

// BenchmarkPgbench compares the broker with a plain tunnel, through which the client has the real password. The server
// has TLS and SCRAM in both. They take turns, and each figure is the median of the rounds' ratios.
func BenchmarkPgbench(b *testing.B) {
	const rounds = 5
	w := e2e.WorldOn(testnet.NewForBenchmark(b), b, false)
	w.Need("pgbench")
	s := newPostgres(w, w.Net.StartFar)
	s.sql("alter database shop owner to reader")
	w.Env = append(w.Env, "PGPASSWORD="+pgPassword)
	tunnel := `allow "db" { hosts = ["db.test:5432"] }` + "\n" + strings.Replace(pgSettings, "set =", "pass = [\"PGPASSWORD\"]\nset =", 1)
	w.Policy(tunnel)
	w.Inside("pgbench -iq").Succeeds()
	for b.Loop() {
		for _, c := range []struct{ name, flags string }{{"query", "-c 4 -t 2500"}, {"connection", "-C -t 50"}} {
			var times, cpus, plain []float64
			for range rounds {
				perSecond, cpu := pgbench(s, tunnel, c.flags)
				brokeredPerSecond, brokeredCPU := pgbench(s, pgCredential("db.test:5432", "")+pgSettings, c.flags)
				plain, times, cpus = append(plain, perSecond), append(times, perSecond/brokeredPerSecond), append(cpus, brokeredCPU/cpu)
			}
			for unit, samples := range map[string][]float64{"/s-in-tunnel": plain, "-time/tunnel": times, "-cpu/tunnel": cpus} {
				b.ReportMetric(slices.Sorted(slices.Values(samples))[rounds/2], c.name+unit)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
}

// pgbench returns the transactions in a second, and the CPU time of the client, postern and the server together.
func pgbench(s pgServer, policy, flags string) (perSecond, cpuSeconds float64) {
	w := s.W
	pid, _, _ := strings.Cut(w.Read(s.Path("data/postmaster.pid")), "\n")
	endedBackends := func() float64 {
		w.Eventually("the clients have gone", func() bool { return s.sql("select count(*) from pg_stat_activity where usename = 'reader'") == "0" })
		var user, system float64
		_, err := fmt.Sscan(strings.Join(strings.Fields(w.Read("/proc/" + pid + "/stat"))[15:], " "), &user, &system)
		w.Must(err)
		return (user + system) / 100
	}
	w.Policy(policy)
	before, cmd := endedBackends(), w.Sandboxed("pgbench -n -S "+flags)
	_, figure, _ := strings.Cut(w.Run(cmd).Succeeds().Stdout, "tps = ")
	_, err := fmt.Sscan(figure, &perSecond)
	w.Must(err)
	return perSecond, endedBackends() - before + (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
}
