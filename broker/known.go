package broker

import (
	"slices"
	"sync"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/scrub"
)

// generations is how many secrets of one credential are remembered. One that
// has been replaced may still be valid.
const generations = 32

// known are the secrets that replies are searched for.
type known struct {
	mu    sync.RWMutex
	pairs map[*holder][]scrub.Pair // the latest last
	set   *scrub.Set               // nil until it is needed
}

func (k *known) add(h *holder, value secret.Value, placeholder string) {
	pair := scrub.Pair{Secret: value.Reveal(), Placeholder: placeholder}
	same := func(p scrub.Pair) bool { return p.Secret == pair.Secret }
	k.mu.RLock()
	has := slices.ContainsFunc(k.pairs[h], same)
	k.mu.RUnlock()
	if has {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.pairs == nil {
		k.pairs = map[*holder][]scrub.Pair{}
	}
	pairs := append(slices.DeleteFunc(k.pairs[h], same), pair)
	k.pairs[h], k.set = pairs[max(0, len(pairs)-generations):], nil
	go k.current() // while the request is on its way
}

// replace is for a scheme that keeps count of its own secrets.
func (k *known) replace(h *holder, pairs []scrub.Pair) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.pairs == nil {
		k.pairs = map[*holder][]scrub.Pair{}
	}
	k.pairs[h], k.set = pairs, nil
}

func (k *known) current() *scrub.Set {
	k.mu.RLock()
	set := k.set
	k.mu.RUnlock()
	if set != nil {
		return set
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.set != nil {
		return k.set
	}
	var all []scrub.Pair
	for _, pairs := range k.pairs {
		all = append(all, pairs...)
	}
	k.set = scrub.NewSet(all)
	return k.set
}
