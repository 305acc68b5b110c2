//go:build linux

package bench

import (
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
)

const recordFiles = "audit {\nrecord = [\"file\"]\n}\n"

// atTwoSizes runs a benchmark at a tenth of a size, and at that size.
func atTwoSizes(b *testing.B, size int, bench func(b *testing.B, a arena, size int)) {
	for _, size := range []int{size / 10, size} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			a := arena{e2e.NewWorld(b, false)}
			a.Env = []string{"PATH=" + e2e.SystemPath, "HOME=" + a.Home}
			bench(b, a, size)
		})
	}
}

// milliseconds returns how long a contender takes to run a command in a directory.
func (a arena) milliseconds(c contender, dir string, args ...string) float64 {
	// The kernel takes the previous sandbox's namespaces down meanwhile.
	time.Sleep(40 * time.Millisecond)
	cmd := a.unhurried(slices.Concat(c.prefix, args)...)
	cmd.Dir = a.Path(dir)
	start := time.Now()
	a.Run(cmd).Succeeds()
	return time.Since(start).Seconds() * 1000
}

// BenchmarkLargeRepository compares what a repository's files add to a run with one git status there.
func BenchmarkLargeRepository(b *testing.B) {
	atTwoSizes(b, 100_000, func(b *testing.B, a arena, size int) {
		a.newRepository("../small", 0, 0)
		a.newRepository("../large", size, size*6/10)
		compare(b, []contender{a.sandbox(), {name: "status"}}, func(c contender) map[string]float64 {
			if c.prefix == nil {
				return map[string]float64{"ms": a.milliseconds(c, "../large", "git", "status")}
			}
			return map[string]float64{"ms": a.milliseconds(c, "../large", "true") - a.milliseconds(c, "../small", "true")}
		})
	})
}

// BenchmarkShortPrograms starts programs that do next to nothing, with each one recorded.
func BenchmarkShortPrograms(b *testing.B) {
	atTwoSizes(b, 2000, func(b *testing.B, a arena, size int) {
		a.Policy(recordExec)
		script := "for i in $(seq " + strconv.Itoa(size/4) + "); do /bin/true; cat /dev/null; basename a/b; sed -n p /dev/null; done >/dev/null"
		compare(b, []contender{a.sandbox(), a.direct()}, func(c contender) map[string]float64 {
			return map[string]float64{"ms": a.milliseconds(c, ".", "sh", "-ec", script)}
		})
	})
}

// BenchmarkRecordedCheckout has git delete a repository's files and bring them back, under init's policy, which records them.
func BenchmarkRecordedCheckout(b *testing.B) {
	atTwoSizes(b, 20_000, func(b *testing.B, a arena, size int) {
		a.inMemory()
		a.newRepository(".", size, 0)
		a.Outside("git checkout -qb bare && git rm -rq src && git commit -qm bare").Succeeds()
		compare(b, []contender{a.sandbox(), a.direct()}, func(c contender) map[string]float64 {
			return map[string]float64{"ms": a.milliseconds(c, ".", "git", "checkout", "-q", "main") + a.milliseconds(c, ".", "git", "checkout", "-q", "bare")}
		})
	})
}

// BenchmarkAppendAmongSiblings reports the share of a core that postern takes while a program appends to one
// file of a large directory.
func BenchmarkAppendAmongSiblings(b *testing.B) {
	atTwoSizes(b, 200_000, func(b *testing.B, a arena, size int) {
		a.inMemory()
		a.Write("data/log", "")
		for n := range size {
			// Links are far quicker to make than files, but a file can have only so many.
			if name := a.Path("data/item-" + strconv.Itoa(n)); n%50_000 == 0 {
				a.Write(name, "")
			} else {
				a.Must(os.Link(a.Path("data/item-"+strconv.Itoa(n-1)), name))
			}
		}
		for _, name := range []string{"unrecorded", "recorded"} {
			b.Run(name, func(b *testing.B) {
				if a.Policy(""); name == "recorded" {
					a.Policy(recordFiles)
				}
				compare(b, []contender{a.sandbox()}, func(c contender) map[string]float64 {
					const appending = `for i in $(seq 100); do echo line >>data/log; sleep 0.01; done`
					s := a.StartShellWith(a.Command(append(slices.Clone(c.prefix), "sh", "-c", e2e.ShellScript)...))
					s.Do(appending).Succeeds()
					supervisor := []string{strconv.Itoa(s.Cmd.Process.Pid)}
					start, before := time.Now(), a.cpuSeconds(supervisor)
					s.Do(appending).Succeeds()
					share := (a.cpuSeconds(supervisor) - before) / time.Since(start).Seconds()
					s.Wait().Succeeds()
					return map[string]float64{"%core": 100 * share}
				})
			})
		}
	})
}

// BenchmarkHeldChanges times the commands of a review of many new files, beside the copy that makes them.
func BenchmarkHeldChanges(b *testing.B) {
	atTwoSizes(b, 20_000, func(b *testing.B, a arena, size int) {
		a.inMemory()
		a.newRepository(".", size, 0)
		compare(b, []contender{a.sandbox(), a.direct()}, func(c contender) map[string]float64 {
			a.Outside("rm -rf copy").Succeeds()
			if c.prefix == nil {
				return map[string]float64{"run-ms": a.milliseconds(c, ".", "cp", "-r", "src", "copy")}
			}
			postern := func(args ...string) float64 { return a.milliseconds(contender{prefix: c.prefix[:1]}, ".", args...) }
			review := []string{"run", "--review", "--", "cp", "-r", "src", "copy"}
			postern(review...)
			return map[string]float64{"discard-ms": postern("discard"), "run-ms": postern(review...), "diff-ms": postern("diff"), "apply-ms": postern("apply")}
		})
	})
}
