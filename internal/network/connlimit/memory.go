package connlimit

import (
	"context"
	"maps"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"time"
)

const (
	// leastRoom is what traffic may always take, however low the limit or large the policy.
	leastRoom = 32 << 20
	// unwinding is how long what was shed gets to let go of its memory.
	unwinding = 100 * time.Millisecond
)

// shedders are the process's, as its memory is.
var shedders struct {
	sync.Mutex
	all map[*func()]struct{}
}

// OnShortMemory has shed called, until stop, whenever GuardMemory finds too much in use. It should free a good part.
func OnShortMemory(shed func()) (stop func()) {
	shedders.Lock()
	defer shedders.Unlock()
	if shedders.all == nil {
		shedders.all = map[*func()]struct{}{}
	}
	shedders.all[&shed] = struct{}{}
	return func() {
		shedders.Lock()
		defer shedders.Unlock()
		delete(shedders.all, &shed)
	}
}

// GuardMemory keeps what is in use below three quarters of limit, until ctx ends.
// It looks after each collection, so the runtime's memory limit should be the same.
func GuardMemory(ctx context.Context, limit int64) {
	most := max(uint64(limit)/4*3, 2*withStacks("/memory/classes/heap/objects:bytes")+leastRoom)
	collected := make(chan struct{}, 1)
	for afterCollection(ctx, collected); ; {
		select {
		case <-ctx.Done():
			return
		case <-collected:
		}
		for ctx.Err() == nil && withStacks("/gc/heap/live:bytes") > most {
			shedders.Lock()
			all := slices.Collect(maps.Keys(shedders.all))
			shedders.Unlock()
			for _, shed := range all {
				(*shed)()
			}
			time.Sleep(unwinding)
			runtime.GC()
		}
	}
}

// afterCollection signals on c after each garbage collection.
func afterCollection(ctx context.Context, c chan struct{}) {
	runtime.AddCleanup(new(*byte), func(c chan struct{}) {
		select {
		case c <- struct{}{}:
		default:
		}
		if ctx.Err() == nil {
			afterCollection(ctx, c)
		}
	}, c)
}

func withStacks(heapMetric string) uint64 {
	samples := []metrics.Sample{{Name: heapMetric}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() + samples[1].Value.Uint64()
}
