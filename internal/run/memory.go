package run

import (
	"context"
	"math"
	"os"
	"runtime/debug"
	"time"

	"github.com/postern/postern/internal/network/connlimit"
)

const (
	memoryPeriod = 500 * time.Millisecond
	// From busyRequests in a period on, the heap may grow by busyGrowth percent between
	// collections. It is so small that they would else come hundreds of times a second.
	busyRequests = 250
	busyGrowth   = 400
	// worthTrimming is how many events leave enough behind to give back.
	worthTrimming = 200
	// memoryLimit holds unless GOMEMLIMIT is set.
	memoryLimit = 2 << 30
)

// guardMemory has connections ended before they use up the memory. A gateway's
// needs grow with its clients, so it has a limit only if it is given one.
func (s *session) guardMemory(ctx context.Context) {
	if os.Getenv("GOMEMLIMIT") == "" && s.door != nil {
		debug.SetMemoryLimit(memoryLimit)
	}
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		connlimit.GuardMemory(ctx, limit)
	}
}

// governMemory trades memory for speed while requests pour in, and gives it back
// once they stop. With GOGC set, it leaves all that to the user.
func (s *session) governMemory(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	tick := time.NewTicker(memoryPeriod)
	defer tick.Stop()
	untrimmed, wasBusy := int64(worthTrimming), false // the start leaves as much
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		events, requests := s.events.Swap(0), s.requests.Swap(0)
		if busy := requests >= busyRequests; busy != wasBusy {
			debug.SetGCPercent(map[bool]int{false: 100, true: busyGrowth}[busy])
			wasBusy = busy
		}
		if untrimmed += events; events == 0 && untrimmed >= worthTrimming {
			debug.FreeOSMemory()
			untrimmed = 0
		}
	}
}
