// Package ttlmap provides a bounded map whose entries expire.
package ttlmap

import (
	"maps"
	"sync"
	"time"
)

// maxEntries bounds a map. When it is full, Put evicts an arbitrary entry.
const maxEntries = 1 << 14

// A Map is safe for concurrent use. The zero Map is empty.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]entry[V]
	swept   time.Time
}

type entry[V any] struct {
	value   V
	expires time.Time
}

// Put sets the value of a key until life has passed.
func (m *Map[K, V]) Put(key K, value V, life time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.entries == nil {
		m.entries = map[K]entry[V]{}
	}
	if now.Sub(m.swept) > life {
		maps.DeleteFunc(m.entries, func(_ K, e entry[V]) bool { return !now.Before(e.expires) })
		m.swept = now
	}
	for other := range m.entries {
		if len(m.entries) < maxEntries {
			break
		}
		delete(m.entries, other)
	}
	m.entries[key] = entry[V]{value, now.Add(life)}
}

// Get returns the value of a key, unless it has expired.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.entries[key]; time.Now().Before(e.expires) {
		return e.value, true
	}
	return value, false
}
