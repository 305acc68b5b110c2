package policy

import (
	"cmp"
	"time"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

const (
	// minMemory catches a wrong unit, since hardly any program starts with less.
	minMemory = 4 << 20
	// maxProcesses is the largest number of process ids on Linux.
	maxProcesses = 1 << 22
)

// Resources holds the resource limits of a run. Each is the lowest that any layer sets, and zero means
// unlimited.
type Resources struct {
	Memory    int64 // Memory is in bytes.
	Processes int   // Processes counts threads too.
	Time      time.Duration
}

func (f *fileLoader) readResources(top *hclfile.Block) {
	r := &f.policy.resources
	for _, b := range top.Blocks("resources") {
		if v := b.Get("memory"); v.Present() {
			size := readAmount(v, syntax.ParseSize, `memory is a whole number and a unit, as in "512MB" or "4GiB"`)
			if size > 0 && size < minMemory {
				v.Fail("memory must be at least 4MiB, or nothing could start")
			}
			tighten(&r.Memory, size)
		}
		if v := b.Get("processes"); v.Present() {
			n, ok := v.Whole()
			if !ok || n < 1 || n > maxProcesses {
				v.Fail("processes is a whole number from 1 to 4194304, without quotes, as in 512")
			}
			tighten(&r.Processes, int(n))
		}
		if v := b.Get("time"); v.Present() {
			tighten(&r.Time, readAmount(v, syntax.ParseDuration, `time is a number and a unit, as in "90s", "30m", "2h" or "1d"`))
		}
		b.Finish()
	}
}

// readAmount reads a number with a unit. It records complaint for anything else, and then returns 0.
func readAmount[T ~int64](v hclfile.Value, parse func(string) (T, bool), complaint string) T {
	if _, lacksUnit := v.Whole(); !lacksUnit {
		text := v.Text() // This reports a value that is not text.
		if amount, ok := parse(text); ok || text == "" {
			return amount
		}
	}
	v.Fail(complaint)
	return 0
}

func tighten[T ~int | ~int64](limit *T, to T) { *limit = min(cmp.Or(*limit, to), to) }
