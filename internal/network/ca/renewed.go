package ca

import (
	"crypto/tls"
	"sync"
	"time"
)

// rereadAfter is how long a pair's files are taken to be unchanged.
const rereadAfter = time.Second

// A Renewed is a pair whose files may be replaced while it is in use.
type Renewed struct {
	pair Pair

	mu      sync.Mutex
	current *tls.Certificate
	read    time.Time
}

// Follow loads the pair for the first time.
func (p Pair) Follow() (*Renewed, error) {
	current, err := p.Load()
	if err != nil {
		return nil, err
	}
	return &Renewed{pair: p, current: current, read: time.Now()}, nil
}

// Current returns the last pair that was whole: the two files don't change at once.
func (r *Renewed) Current() *tls.Certificate {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.read) > rereadAfter {
		if next, err := r.pair.Load(); err == nil {
			r.current = next
		}
		r.read = time.Now()
	}
	return r.current
}
