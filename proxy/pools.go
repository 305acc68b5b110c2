package proxy

import (
	"net/http"
	"strings"
	"sync"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/policy"
)

// pools keeps upstream connections for reuse. The rules that allow a request determine
// which addresses it may reach, so each set of rules has a pool of its own.
type pools struct {
	mu   sync.Mutex
	open map[poolKey]pool
}

type pool interface {
	http.RoundTripper
	CloseIdleConnections()
}

type poolKey struct {
	policy *policy.Policy
	grants string
	route  route
	// A connection that has presented a client certificate serves only the requests that get that certificate.
	handshake *broker.Handshake
}

// get returns the pool for a set of rules and a route, and calls create if there is none yet.
func (ps *pools) get(pol *policy.Policy, grants []*policy.Rule, via route, handshake *broker.Handshake, create func([]*policy.Rule, route, *broker.Handshake) pool) pool {
	var names strings.Builder
	for _, r := range grants {
		names.WriteString(string(r.Position().Layer) + " " + r.ID() + "\x00")
	}
	key := poolKey{pol, names.String(), via, handshake}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.open[key] == nil {
		ps.open[key] = create(grants, via, handshake)
	}
	return ps.open[key]
}

// keepOnly drops the pools of every policy but pol, because pol has not checked their addresses.
func (ps *pools) keepOnly(pol *policy.Policy) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for key, t := range ps.open {
		if key.policy != pol {
			t.CloseIdleConnections()
			delete(ps.open, key)
		}
	}
}

// closeAll drops every pool. It closes idle connections, and lets requests under way finish.
func (ps *pools) closeAll() { ps.keepOnly(nil) }
