// Package gateway serves many clients on one port or socket. It finds out who
// each connection is from, and hands it to that client's own proxy. Clients
// share no policy, broker, pool, redirect or rate, so none of those can cross.
package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/serve/metrics"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

// acceptPause follows a failure to accept, as for want of descriptors.
const acceptPause = 50 * time.Millisecond

// A Recorder logs an event.
type Recorder = func(audit.Event) (uint64, error)

// Config is what a Gateway needs.
type Config struct {
	// NewProxy builds one client's proxy and broker. The gateway fills in only what
	// belongs to that client: c.Policy, c.Record, api.Why, api.Request and api.Attach.Closing.
	NewProxy func(client string, c proxy.Config, api sandboxapi.Desk) (*proxy.Proxy, *broker.Broker, error)
	// Record logs the events of the gateway and of all its clients.
	Record Recorder
	// Logger gets diagnostics.
	Logger hclog.Logger
	// Proxy is what all clients' proxies have in common. Each gets its own Policy, Broker, Names and Desk.
	Proxy proxy.Config
	// Check says why a client's secrets must not be read, if they mustn't.
	Check func(*policy.Client) error
	// NewBroker is called once for each client.
	NewBroker func(*policy.Policy, Recorder) *broker.Broker
	// Kit says what postern attach gets from the client with this policy and broker.
	Kit func(*policy.Policy, *broker.Broker) sandboxapi.Kit
	// Certificate returns the gateway's own. It is nil if there is no TLS port.
	Certificate func() *tls.Certificate
	// Root issues clients' certificates where the policy names no other CA. It may be nil.
	Root *x509.Certificate
	// Places are how issuers, and the secrets for them, are reached.
	Places secret.Places
	// Metrics gets the events that are too many to log.
	Metrics *metrics.Set
}

// A Gateway is safe for concurrent use.
type Gateway struct {
	config Config
	tls    *tls.Config
	roster atomic.Pointer[roster]
	lobby  *lobby
	// Anyone can cause these events, as often as they like.
	strangers, crowding, lookUps throttle

	// retiring ends when draining begins, and alive at Close.
	retiring, alive context.Context
	retire, kill    context.CancelFunc
	open            sync.WaitGroup // listeners and connections
	closing         sync.WaitGroup // the proxies of clients that have gone

	mu      sync.Mutex // also orders a new roster against new visits
	visits  map[*visit]struct{}
	streams int // HTTP/2 requests under way
}

// New returns a gateway that knows no client until Follow.
func New(c Config) *Gateway {
	if c.NewProxy == nil {
		c.Record, c.Logger = c.Proxy.Record, c.Proxy.Logger
	}
	g := &Gateway{config: c, lobby: newLobby(512, 8, time.Second), visits: map[*visit]struct{}{}}
	g.alive, g.kill = context.WithCancel(context.Background())
	g.retiring, g.retire = context.WithCancel(g.alive)
	for _, t := range g.throttles() {
		t.record, t.count = c.Record, c.Metrics.Observe
	}
	g.roster.Store(new(roster))
	g.tls = &tls.Config{
		MinVersion: tls.VersionTLS12,
		NextProtos: []string{"http/1.1"},
		// The handshake proves that the client has the key. Who may have issued it depends on the client block.
		ClientAuth:     tls.RequestClientCert,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.Certificate(), nil },
	}
	return g
}

func (g *Gateway) throttles() []*throttle { return []*throttle{&g.strangers, &g.crowding, &g.lookUps} }

// Follow serves the clients of p, and ends what p allows no longer. It returns
// what is wrong with some of them; the rest are served. Calls must not overlap.
func (g *Gateway) Follow(p *policy.Policy) []error {
	before := g.roster.Load()
	next, problems := g.newRoster(p, before)
	g.mu.Lock()
	g.roster.Store(next)
	visits := slices.Collect(maps.Keys(g.visits))
	g.mu.Unlock()
	for _, v := range visits {
		// It may take an issuer's new keys to tell.
		go v.recheck(next)
	}
	for name, t := range before.tenants {
		if next.tenants[name] != t {
			g.closing.Go(t.close)
		}
	}
	return problems
}

// Serve takes connections until the gateway drains. On a Unix socket the peer's
// user says who the client is. On any other listener, TLS comes first.
func (g *Gateway) Serve(l net.Listener) {
	context.AfterFunc(g.retiring, func() { l.Close() })
	g.open.Go(func() {
		for {
			conn, err := connlimit.Listener{Listener: l}.Accept()
			switch {
			case err == nil:
				seated, evict := context.WithCancel(g.alive)
				leave := g.lobby.enter(conn.RemoteAddr(), evict)
				g.open.Go(func() {
					defer leave()
					defer evict()
					g.receive(seated, conn)
				})
			case errors.Is(err, net.ErrClosed):
				return
			default:
				g.config.Logger.Warn("can't accept a connection", "error", err)
				time.Sleep(acceptPause)
			}
		}
	})
}

// Drain stops accepting, and has each connection close once it is idle. The
// channel is closed when none is left.
func (g *Gateway) Drain() <-chan struct{} {
	g.retire()
	done := make(chan struct{})
	go func() {
		g.open.Wait()
		close(done)
	}()
	return done
}

// Close ends every connection. Nothing is recorded after it returns.
func (g *Gateway) Close() {
	g.kill()
	for _, t := range g.roster.Load().tenants {
		g.closing.Go(t.close)
	}
	g.closing.Wait()
	g.open.Wait()
	for _, t := range g.throttles() {
		t.close()
	}
}

// Connections returns how many each client has open.
func (g *Gateway) Connections() map[string]int {
	g.mu.Lock()
	defer g.mu.Unlock()
	counts := map[string]int{}
	for name, t := range g.roster.Load().tenants {
		counts[name] = t.connections
	}
	return counts
}

// names reports whether the gateway's own certificate spells h out.
func (g *Gateway) names(h policy.Host) bool {
	if g.config.Certificate == nil {
		return false
	}
	own := g.config.Certificate().Leaf
	texts := slices.Clone(own.DNSNames)
	for _, ip := range own.IPAddresses {
		texts = append(texts, ip.String())
	}
	return slices.ContainsFunc(texts, func(text string) bool {
		named, err := policy.ParseHost(text)
		// What is minted for one of the loopback's names has them all.
		return err == nil && (named == h || named.IsLocalhost() && h.IsLocalhost())
	})
}
