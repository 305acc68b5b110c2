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
	// minHeadroom is the memory that traffic may always use, however low the memory limit or large the policy.
	minHeadroom = 32 << 20
	// shedDelay is how long the connections that were dropped get to release their memory.
	shedDelay = 100 * time.Millisecond
)

// shedders is global because memory is shared by the whole process.
var shedders struct {
	sync.Mutex
	all map[*func()]struct{}
}

// OnShortMemory registers shed to be called whenever GuardMemory finds too much memory in use.
// shed should free a good part of what its caller holds. Calling stop removes it.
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

// GuardMemory keeps the live heap and stacks below three quarters of limit, until ctx ends.
// It checks after each garbage collection, so set the runtime's memory limit to the same value.
func GuardMemory(ctx context.Context, limit int64) {
	threshold := max(uint64(limit)/4*3, 2*withStacks("/memory/classes/heap/objects:bytes")+minHeadroom)
	collected := make(chan struct{}, 1)
	for afterCollection(ctx, collected); ; {
		select {
		case <-ctx.Done():
			return
		case <-collected:
		}
		for ctx.Err() == nil && withStacks("/gc/heap/live:bytes") > threshold {
			shedders.Lock()
			all := slices.Collect(maps.Keys(shedders.all))
			shedders.Unlock()
			for _, shed := range all {
				(*shed)()
			}
			time.Sleep(shedDelay)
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
