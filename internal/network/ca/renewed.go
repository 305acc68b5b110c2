package ca

import (
	"crypto/tls"
	"sync"
	"time"
)

// rereadAfter is how long a pair is used before its files are read again.
const rereadAfter = time.Second

// A Renewed is a certificate that is reloaded from its files, which may be replaced while it is in use.
type Renewed struct {
	pair Pair

	mu      sync.Mutex
	current *tls.Certificate
	read    time.Time
}

// Follow loads the pair, and returns a value that keeps it up to date.
func (p Pair) Follow() (*Renewed, error) {
	current, err := p.Load()
	if err != nil {
		return nil, err
	}
	return &Renewed{pair: p, current: current, read: time.Now()}, nil
}

// Current returns the last certificate that loaded. The two files are not replaced at the same
// instant, so a mismatch is not an error.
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
