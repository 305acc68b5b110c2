package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

// maxExplained bounds the distinct blocks that a client's desk lists.
const maxExplained = 50

// A tenant is a client at work. It is its proxy's listener too.
type tenant struct {
	name     string
	client   atomic.Pointer[policy.Client]
	log      Recorder
	broker   *broker.Broker
	proxy    *proxy.Proxy
	arrivals chan net.Conn
	alive    context.Context
	kill     context.CancelFunc

	connections, streams int // guarded by the gateway's mutex

	mu     sync.Mutex
	begun  []time.Time // the requests that count against its rate
	blocks explain.Tally
}

func (g *Gateway) newTenant(c *policy.Client) (t *tenant, err error) {
	t = &tenant{name: c.Name, log: g.config.Record, arrivals: make(chan net.Conn), blocks: explain.Tally{Limit: maxExplained}}
	t.client.Store(c)
	config := proxy.Config{Policy: func() *policy.Policy { return t.client.Load().Policy }, Record: t.record}
	api := sandboxapi.Desk{
		Why: t.explain, Attach: &sandboxapi.Attaching{Closing: g.retiring.Done()},
		Request: func(context.Context, []string, string) error {
			return errors.New("a gateway takes no requests for access; ask whoever runs it")
		},
	}
	newProxy := g.config.NewProxy
	if newProxy == nil {
		newProxy = g.config.newProxy
	}
	if t.proxy, t.broker, err = newProxy(t.name, config, api); err != nil {
		return nil, err
	}
	t.alive, t.kill = context.WithCancel(g.alive)
	go func() { _ = t.proxy.Serve(t) }() // Accept has no failure but the end
	return t, nil
}

func (t *tenant) follow(c *policy.Client) {
	t.broker.SetPolicy(c.Policy)
	t.client.Store(c)
	t.proxy.Recheck()
}

func (t *tenant) close() {
	t.kill()
	t.proxy.Close()
}

func (t *tenant) record(e audit.Event) (uint64, error) {
	if e.Client = t.name; e.Blocked() {
		t.mu.Lock()
		t.blocks.Add(&e)
		t.mu.Unlock()
	}
	return t.log(e)
}

// explain lists the client's own refusals, and nobody else's.
func (t *tenant) explain(w io.Writer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.blocks.Print(w, ""); t.blocks.Total() == 0 {
		fmt.Fprintln(w, "nothing was blocked")
	}
}

// count counts a request against the client's rate, or says how long until there is room.
func (t *tenant) count() (time.Duration, error) {
	rate := t.client.Load().Rate
	if rate.Requests == 0 {
		return 0, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for len(t.begun) > 0 && now.Sub(t.begun[0]) >= rate.Per {
		t.begun = t.begun[1:]
	}
	if over := len(t.begun) - rate.Requests; over >= 0 {
		return rate.Per - now.Sub(t.begun[over]), fmt.Errorf("client %s may make %s in %v", t.name, explain.Count(rate.Requests, "request"), rate.Per)
	}
	t.begun = append(t.begun, now)
	return 0, nil
}

func (t *tenant) Accept() (net.Conn, error) {
	select {
	case conn := <-t.arrivals:
		return conn, nil
	case <-t.alive.Done():
		return nil, net.ErrClosed
	}
}

func (*tenant) Close() error     { return nil }
func (t *tenant) Addr() net.Addr { return &net.UnixAddr{Name: t.name} }

func (c Config) newProxy(client string, own proxy.Config, api sandboxapi.Desk) (*proxy.Proxy, *broker.Broker, error) {
	config, b := c.Proxy, c.NewBroker(own.Policy(), own.Record)
	config.Policy, config.Record, config.Broker = own.Policy, own.Record, b
	config.Ask = func(ctx context.Context, e audit.Event, decide func() policy.Decision) audit.Event {
		e.Client = client
		return c.Proxy.Ask(ctx, e, decide)
	}
	config.Names = &dnsfilter.Filter{Policy: own.Policy, Record: own.Record}
	api.Attach.Policy, api.Attach.Resolve = own.Policy, config.Names.Answer
	api.Attach.Kit = func(p *policy.Policy) sandboxapi.Kit { return c.Kit(p, b) }
	config.Desk = api
	p, err := proxy.New(config)
	return p, b, err
}
