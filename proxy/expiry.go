package proxy

import (
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/policy"
)

// clockCheck is the longest wait between looks at the clock, because timers stand still while a laptop sleeps.
const clockCheck = 10 * time.Second

// An expiryClock is the state of the goroutine that watches for rules to expire.
type expiryClock struct {
	now     func() time.Time
	start   sync.Once
	changed chan struct{} // signals a new policy
}

// watchExpiry makes sure that Recheck is called whenever one of pol's rules expires.
func (p *Proxy) watchExpiry(pol *policy.Policy) {
	if !slices.ContainsFunc(pol.Rules(), func(r *policy.Rule) bool { return !r.Expires().IsZero() }) {
		return
	}
	p.expiry.start.Do(func() { go p.watchClock(p.expiry.now().Round(0)) })
	select {
	case p.expiry.changed <- struct{}{}:
	default:
	}
}

// watchClock keeps running after the last expiry, because a clock that is set back brings
// rules to life again. Round(0) makes comparisons use the wall clock, as expiries do.
func (p *Proxy) watchClock(before time.Time) {
	for {
		now, pause := p.expiry.now().Round(0), clockCheck
		due := now.Before(before)
		for _, r := range p.config.Policy().Rules() {
			if end := r.Expires(); end.After(now) {
				pause = min(pause, end.Sub(now))
			} else if end.After(before) {
				due = true
			}
		}
		if before = now; due {
			p.Recheck()
		}
		select {
		case <-p.alive.Done():
			return
		case <-p.expiry.changed:
		case <-time.After(pause):
		}
	}
}
