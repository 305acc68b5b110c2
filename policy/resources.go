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
			tighten(&r.Memory, readMemory(v))
		}
		if v := b.Get("processes"); v.Present() {
			n, ok := v.Whole()
			if !ok || n < 1 || n > maxProcesses {
				v.Fail("processes is a whole number from 1 to 4194304, without quotes, as in 512")
			}
			tighten(&r.Processes, int(n))
		}
		if v := b.Get("time"); v.Present() {
			tighten(&r.Time, readTime(v))
		}
		b.Finish()
	}
}

func readMemory(v hclfile.Value) int64 {
	const form = `memory is a whole number and a unit, as in "512MB" or "4GiB"`
	if _, isNumber := v.Whole(); isNumber {
		v.Fail(form)
		return 0
	}
	text := v.Text()
	size, ok := syntax.ParseSize(text)
	if !ok && text != "" {
		v.Fail(form)
	} else if ok && size < minMemory {
		v.Fail("memory must be at least 4MiB, or nothing could start")
	}
	return size
}

func readTime(v hclfile.Value) time.Duration {
	const form = `time is a number and a unit, as in "90s", "30m", "2h" or "1d"`
	if _, isNumber := v.Whole(); isNumber {
		v.Fail(form)
		return 0
	}
	text := v.Text()
	d, ok := syntax.ParseDuration(text)
	if !ok && text != "" {
		v.Fail(form)
	}
	return d
}

func tighten[T ~int | ~int64](limit *T, to T) { *limit = min(cmp.Or(*limit, to), to) }
