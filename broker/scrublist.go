package broker

import (
	"slices"
	"sync"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/scrub"
)

// maxRecent is how many secrets of one credential are remembered. A secret that has been replaced may still be valid.
const maxRecent = 32

// A scrubList holds the secrets that are removed from replies.
type scrubList struct {
	mu     sync.RWMutex
	recent map[*credential][]scrub.Pair // the latest is last
	pinned map[string]string            // placeholders by secret; these are never forgotten
	held   map[string]int               // by secret, the requests under way that it was sent with
	set    *scrub.Set                   // compiled from recent and pinned; nil after a change
}

// add lists a secret of c, and forgets c's oldest if there are too many.
func (l *scrubList) add(c *credential, value secret.Value, placeholder string) {
	pair := scrub.Pair{Secret: value.Reveal(), Placeholder: placeholder}
	same := func(p scrub.Pair) bool { return p.Secret == pair.Secret }
	l.mu.RLock()
	listed := slices.ContainsFunc(l.recent[c], same)
	l.mu.RUnlock()
	if listed {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	pairs := append(slices.DeleteFunc(l.recent[c], same), pair)
	old := max(0, len(pairs)-maxRecent)
	held := slices.DeleteFunc(pairs[:old], func(p scrub.Pair) bool { return l.held[p.Secret] == 0 })
	l.recent[c], l.set = append(held, pairs[old:]...), nil
	go l.current() // compiles the set while the request is on its way
}

// hold is add for a secret that must stay listed until release is called, however many others follow it.
func (l *scrubList) hold(c *credential, value secret.Value, placeholder string) (release func()) {
	count := func(n int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.held[value.Reveal()] += n; l.held[value.Reveal()] == 0 {
			delete(l.held, value.Reveal())
		}
	}
	count(1)
	l.add(c, value, placeholder)
	return func() { count(-1) }
}

// pin lists a secret for the rest of the broker's life.
func (l *scrubList) pin(value, placeholder string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, listed := l.pinned[value]; !listed {
		l.pinned[value], l.set = placeholder, nil
	}
}

// replace sets all of c's secrets, for an injector that decides by itself which ones to forget.
func (l *scrubList) replace(c *credential, pairs []scrub.Pair) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recent[c], l.set = pairs, nil
}

func (l *scrubList) current() *scrub.Set {
	l.mu.RLock()
	set := l.set
	l.mu.RUnlock()
	if set != nil {
		return set
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.set == nil {
		var all []scrub.Pair
		for _, pairs := range l.recent {
			all = append(all, pairs...)
		}
		for value, placeholder := range l.pinned {
			all = append(all, scrub.Pair{Secret: value, Placeholder: placeholder})
		}
		l.set = scrub.NewSet(all)
	}
	return l.set
}
