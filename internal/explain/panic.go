package explain

import (
	"fmt"
	"path"
	"runtime"
	"strings"

	"github.com/postern/postern/audit"
)

// shownFrames is how many stack frames DescribePanic names.
const shownFrames = 4

// DescribePanic says where a panic came from. Call it in the deferred function that recovered v. It includes
// no panic value and no arguments, because those may hold secrets.
func DescribePanic(v any) string {
	what := fmt.Sprintf("%T", v)
	if err, ok := v.(runtime.Error); ok {
		what = err.Error()
	}
	var calls [64]uintptr
	var places []string
	frames := runtime.CallersFrames(calls[:runtime.Callers(1, calls[:])])
	for more := true; more; {
		var f runtime.Frame
		if f, more = frames.Next(); f.Function == "runtime.gopanic" {
			places = nil // the frames so far belong to the code that recovered
		} else if !strings.HasPrefix(f.Function, "runtime.") {
			places = append(places, fmt.Sprintf("%s/%s:%d", path.Base(path.Dir(f.File)), path.Base(f.File), f.Line))
		}
	}
	return fmt.Sprintf("postern has a bug, and ended this alone; please report it: panic (%s) at %s",
		what, strings.Join(places[:min(len(places), shownFrames)], ", "))
}

// RecordPanic logs e as refused because of the recovered panic v, and returns the event that it logged. It
// returns normally even if record panics too.
func RecordPanic(v any, record func(audit.Event) (uint64, error), e audit.Event) (refused audit.Event) {
	e.Decision, e.Reason, e.Message = audit.Deny, audit.Panic, DescribePanic(v)
	defer func() { _, refused = recover(), e }()
	_, _ = record(e) // the action has failed whether or not this is logged
	return e
}

// RecoverPanic recovers from a panic and logs it with RecordPanic. It must be called directly by defer.
func RecoverPanic(record func(audit.Event) (uint64, error), e audit.Event) {
	if v := recover(); v != nil {
		RecordPanic(v, record, e)
	}
}
