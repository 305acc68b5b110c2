package gateway

import (
	"fmt"
	"sync"
	"time"

	"github.com/postern/postern/audit"
)

// A throttle logs the first burst events of a period, and then only the last one, with a count.
const (
	burst  = 20
	period = 10 * time.Second
)

// A throttle keeps refusals that anyone can cause from filling the log.
type throttle struct {
	record Recorder
	count  func(*audit.Event) // gets those that are not recorded

	mu     sync.Mutex
	seen   int // in this period
	last   audit.Event
	timer  *time.Timer
	closed bool
}

func (t *throttle) add(e audit.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return
	}
	if t.seen++; t.seen == 1 {
		t.timer = time.AfterFunc(period, t.endPeriod)
	}
	if t.seen <= burst {
		_, _ = t.record(e) // nothing is sent either way
		return
	} else if t.seen > burst+1 {
		t.count(&t.last)
	}
	t.last = e
}

// take is add as a Recorder.
func (t *throttle) take(e audit.Event) (uint64, error) {
	t.add(e)
	return 0, nil
}

func (t *throttle) endPeriod() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if omitted := t.seen - burst - 1; omitted >= 0 {
		if omitted > 0 {
			t.last.Count = omitted + 1
			t.last.Message += fmt.Sprintf(" (the last of %d, whose targets may differ)", t.last.Count)
		}
		_, _ = t.record(t.last)
	}
	t.seen = 0
}

func (t *throttle) close() {
	t.mu.Lock()
	if t.closed = true; t.timer != nil {
		t.timer.Stop()
	}
	t.mu.Unlock()
	t.endPeriod()
}
