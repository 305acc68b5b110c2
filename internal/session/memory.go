package session

import (
	"context"
	"math"
	"os"
	"runtime/debug"
	"time"

	"github.com/postern/postern/internal/network/connlimit"
)

const (
	defaultMemoryLimit = 2 << 30
	gcPeriod           = 500 * time.Millisecond
	// A period with busyRequests or more raises GOGC to busyGCPercent. The heap is so
	// small that the collector would otherwise run hundreds of times a second.
	busyRequests  = 250
	busyGCPercent = 400
	// startGCPercent lets a usual start-up finish with no collection.
	startGCPercent = 200
	// eventsPerTrim is how many events leave enough garbage to be worth returning to the system.
	eventsPerTrim = 200
)

// guardMemory sets the memory limit, and has connections closed before they exceed it.
func (s *Session) guardMemory(ctx context.Context) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(s.MemoryLimit)
	}
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		connlimit.GuardMemory(ctx, limit)
	}
}

// postponeGC raises GOGC for the start-up, unless the user has set it. tuneGC lowers it again.
func postponeGC() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(startGCPercent)
	}
}

// tuneGC trades memory for speed while there are many requests, and returns the memory
// when they stop. It does nothing if the user has set GOGC.
func (s *Session) tuneGC(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	tick := time.Tick(gcPeriod)
	untrimmed, percent := int64(eventsPerTrim), startGCPercent // Start-up leaves enough garbage for a trim.
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		events, requests := s.events.Swap(0), s.requests.Swap(0)
		if wanted := map[bool]int{false: 100, true: busyGCPercent}[requests >= busyRequests]; wanted != percent {
			debug.SetGCPercent(wanted)
			percent = wanted
		}
		if untrimmed += events; events == 0 && untrimmed >= eventsPerTrim {
			debug.FreeOSMemory()
			untrimmed = 0
		}
	}
}
