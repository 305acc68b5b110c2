package gateway

import (
	"fmt"

	"github.com/postern/postern/internal/network/connlimit"
)

// places is how many connections and HTTP/2 requests there are descriptors for.
// Each may need two, and the lobbies have the last fifth.
func places() int { return connlimit.Size() * 2 / 5 }

// checkShare keeps a client that has no limit of its own from holding more than
// it leaves to the others. The gateway's mutex must be held.
func (g *Gateway) checkShare(t *tenant) error {
	if t.client.Load().Connections > 0 || len(g.roster.Load().tenants) == 1 || t.connections+t.streams < places()-len(g.visits)-g.streams {
		return nil
	}
	return fmt.Errorf("client %s has its share of the gateway's descriptors open; the gateway needs a higher ulimit -n", t.name)
}

func (v *visit) OpenStream() (end func(), err error) {
	g, t := v.gateway, v.tenant
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.checkShare(t); err != nil {
		return nil, err
	}
	g.streams, t.streams = g.streams+1, t.streams+1
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.streams, t.streams = g.streams-1, t.streams-1
	}, nil
}
