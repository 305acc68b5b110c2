package logdir

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

const day = 24 * time.Hour

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// past makes a log of some size that was started and last written at when.
func past(t testing.TB, dir, run string, when time.Time, size int64) string {
	t.Helper()
	path := filepath.Join(dir, when.UTC().Format(stampLayout)+"-"+run+logSuffix)
	must(t, os.WriteFile(path, make([]byte, size), 0o600))
	must(t, os.Chtimes(path, when, when))
	return path
}

func ago(d time.Duration) time.Time { return time.Now().Add(-d) }

// writing starts a run in the file at path.
func writing(t *testing.T, path string) {
	t.Helper()
	w, err := audit.Open(path, "run")
	must(t, err)
	t.Cleanup(func() { w.Close() })
	_, err = w.Write(audit.Event{Kind: audit.Run, Phase: audit.Start})
	must(t, err)
}

func runsIn(t *testing.T, dir string) (runs []string) {
	t.Helper()
	logs, err := List(dir)
	must(t, err)
	for _, log := range logs {
		runs = append(runs, log.Run)
	}
	return runs
}

func wantRuns(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := runsIn(t, dir); !slices.Equal(got, want) {
		t.Errorf("got the runs %q, want %q", got, want)
	}
}

// Each process gets one step done, and every other one dies before it has saved that.
func TestSweepsOfOneStepEachKeepExactlyTheNewestThatFit(t *testing.T) {
	for seed := range uint64(12) {
		r, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		limits := policy.Retention{MaxAge: []time.Duration{day, 90 * day, math.MaxInt64}[seed%3], MaxSize: 1 + r.Int64N(30000)}
		var want []string
		total, when := int64(0), ago(time.Minute)
		for i := range 300 {
			// Bursts, with long gaps between them.
			when = when.Add(-time.Microsecond << r.IntN(38))
			run, size := fmt.Sprint("r", i), 1+r.Int64N(200)
			past(t, dir, run, when, size)
			if total += size; i < 2 || total <= limits.MaxSize && time.Since(when) < limits.MaxAge {
				want = slices.Insert(want, 0, run)
			}
		}
		for steps := 0; ; steps++ {
			p, due := startPruner(dir, limits)
			if !due {
				break
			} else if steps > 200 {
				t.Fatalf("seed %d: the sweep does not end", seed)
			}
			if steps%2 == 1 {
				p.saved.Close()
			}
			p.step()
			p.close()
		}
		wantRuns(t, dir, want...)
	}
}

func TestPruneSpares(t *testing.T) {
	dir := t.TempDir()
	past(t, dir, "old", ago(9*day), 10)
	busy := past(t, dir, "busy", ago(8*day), 0)
	writing(t, busy)
	must(t, os.Chtimes(busy, ago(8*day), ago(8*day)))
	past(t, dir, "empty", ago(7*day), 0)
	others := []string{past(t, dir, "old.copy", ago(6*day), 10), filepath.Join(dir, "notes.jsonl"), past(t, dir, "link", ago(5*day), 0)}
	must(t, os.WriteFile(others[1], nil, 0o600))
	must(t, os.Chtimes(others[1], ago(9*day), ago(9*day)))
	must(t, os.Remove(others[2]))
	must(t, os.Symlink(others[1], others[2]))
	past(t, dir, "previous", ago(4*day), 10)
	writing(t, NewPath(dir, "own"))
	writing(t, NewPath(dir, "parallel"))

	Prune(dir, policy.Retention{MaxAge: day, MaxSize: 1})
	wantRuns(t, dir, "busy", "old.copy", "link", "previous", "own", "parallel")
	for _, path := range others {
		_, err := os.Lstat(path)
		must(t, err)
	}
}

func TestAgeCountsFromTheLastEvent(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chtimes(past(t, dir, "long", ago(9*day), 1), time.Now(), time.Now()))
	past(t, dir, "short", ago(8*day), 1)
	past(t, dir, "previous", ago(time.Hour), 1)
	writing(t, NewPath(dir, "own"))
	Prune(dir, policy.Retention{MaxAge: day, MaxSize: math.MaxInt64})
	wantRuns(t, dir, "long", "previous", "own")
}

func TestAFinishedSweepStandsForAnHourOrUntilTheLimitsChange(t *testing.T) {
	dir, limits := t.TempDir(), policy.Retention{MaxAge: day, MaxSize: 1 << 20}
	past(t, dir, "previous", ago(time.Hour), 1)
	writing(t, NewPath(dir, "own"))
	Prune(dir, limits)
	shift := func(by time.Duration) {
		must(t, os.Remove(filepath.Join(dir, sweepFile)))
		p, _ := startPruner(dir, limits)
		p.sweep.Began, p.sweep.Done = time.Now().Add(by).UnixMicro(), true
		p.save()
		p.close()
	}
	for _, change := range []func(){
		func() { limits.MaxSize++ },
		func() { limits.MaxAge++ },
		func() { shift(-sweepEvery - time.Second) },
		func() { shift(day) }, // the clock was put back
		func() { must(t, os.WriteFile(filepath.Join(dir, sweepFile), []byte("damaged"), 0o600)) },
	} {
		past(t, dir, "old", ago(9*day), 1)
		Prune(dir, limits)
		wantRuns(t, dir, "old", "previous", "own")
		change()
		Prune(dir, limits)
		wantRuns(t, dir, "previous", "own")
	}
}

func TestProbingNeverStopsAStartingWriter(t *testing.T) {
	dir := t.TempDir()
	for i := range 300 {
		log := Log{Path: filepath.Join(dir, fmt.Sprint(i))}
		must(t, os.WriteFile(log.Path, nil, 0o600))
		var probes sync.WaitGroup
		probes.Go(func() {
			for range 50 {
				if !log.Running() {
					t.Error("a starting run passed for ended")
				}
			}
		})
		writing(t, log.Path)
		probes.Wait()
	}
}

// BenchmarkPrune is what a run pays between sweeps, and for a sweep that deletes nothing.
func BenchmarkPrune(b *testing.B) {
	dir, limits := b.TempDir(), policy.Retention{MaxAge: day, MaxSize: 1 << 30}
	for i := range 10000 {
		past(b, dir, fmt.Sprint("r", i), ago(time.Duration(i)*time.Second), 1)
	}
	for name, change := range map[string]int64{"between": 0, "sweep": 1} {
		b.Run(name, func(b *testing.B) {
			Prune(dir, limits)
			for b.Loop() {
				limits.MaxSize += change
				Prune(dir, limits)
			}
		})
	}
}
