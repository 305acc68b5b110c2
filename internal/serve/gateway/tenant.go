package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/logs/summary"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

// A tenant is a client block of the policy, with its running proxy and broker.
type tenant struct {
	name     string
	client   atomic.Pointer[policy.Client]
	broker   *broker.Broker
	proxy    *proxy.Proxy
	listener *clientconn.Listener // its proxy serves this
	alive    context.Context
	kill     context.CancelFunc

	connections, streams int // guarded by the gateway's mutex

	blocks summary.Live // its own refusals and nobody else's, for postern why

	mu   sync.Mutex
	rate connlimit.Window
}

func (g *Gateway) newTenant(c *policy.Client) (t *tenant, err error) {
	t = &tenant{name: c.Name}
	t.client.Store(c)
	record := func(e audit.Event) (uint64, error) {
		if e.Client = t.name; e.Blocked() {
			t.blocks.Add(&e, 0)
		}
		return g.config.Record(e)
	}
	config := proxy.Config{Policy: func() *policy.Policy { return t.client.Load().Policy }, Record: record}
	api := sandboxapi.Handler{
		Why: t.blocks.WriteWhy, Attach: &sandboxapi.AttachServer{Closing: g.retiring.Done()},
		Request: func(context.Context, []string, string) error {
			return errors.New("a gateway takes no requests for access; ask whoever runs it")
		},
	}
	if t.proxy, t.broker, err = g.config.NewProxy(t.name, config, api); err != nil {
		return nil, err
	}
	t.alive, t.kill = context.WithCancel(g.alive)
	t.listener = clientconn.NewListener(t.alive)
	go func() { _ = t.proxy.Serve(t.listener) }() // this listener never fails
	return t, nil
}

func (t *tenant) update(c *policy.Client) {
	t.broker.SetPolicy(c.Policy)
	t.client.Store(c)
	t.proxy.Recheck()
}

func (t *tenant) close() {
	t.kill()
	t.proxy.Close()
}

// countRequest counts a request against the client's rate limit. If that is used up, it
// returns an error and how long it is until there is room.
func (t *tenant) countRequest() (time.Duration, error) {
	rate := t.client.Load().Rate
	if rate.Requests == 0 {
		return 0, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if wait := t.rate.Wait(now, rate.Requests, rate.Per); wait > 0 {
		return wait, fmt.Errorf("client %s may make %s in %v", t.name, explain.Count(rate.Requests, "request"), rate.Per)
	}
	t.rate.Add(now)
	return 0, nil
}

// checkShare keeps a tenant that has no maximum of its own from holding more connections
// and HTTP/2 requests than it leaves for the others. The gateway's mutex must be held.
func (g *Gateway) checkShare(t *tenant) error {
	// Each may need two file descriptors, and the last fifth of those is for pending connections.
	free := connlimit.Size()*2/5 - len(g.conns) - g.streams
	if t.client.Load().Connections > 0 || len(g.registry.Load().tenants) == 1 || t.connections+t.streams < free {
		return nil
	}
	return fmt.Errorf("client %s has its share of the gateway's descriptors open; the gateway needs a higher ulimit -n", t.name)
}
