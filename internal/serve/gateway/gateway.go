// Package gateway serves many clients on one port or socket, for postern serve. It authenticates each
// connection by its token, certificate or Unix user, and hands it to the proxy of the client block that
// matches. A client block with its running proxy is a tenant. Tenants share no policy, broker, connection
// pool, redirect or rate limit, so nothing can leak from one to another through those.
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
	"github.com/postern/postern/internal/logs/throttle"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

// Config is what a Gateway needs.
type Config struct {
	// NewProxy builds one client's proxy and broker. The gateway fills in only what
	// belongs to that client: c.Policy, c.Record, api.Why, api.Request and api.Attach.Closing.
	NewProxy func(client string, c proxy.Config, api sandboxapi.Handler) (*proxy.Proxy, *broker.Broker, error)
	// Record logs the events of the gateway and of all its clients.
	Record func(audit.Event) (uint64, error)
	// Logger gets diagnostics.
	Logger hclog.Logger
	// Check returns an error if a client's secrets are not safe to read. That client is then not served.
	Check func(*policy.Client) error
	// Certificate returns the gateway's own TLS certificate. It is nil if there is no TLS port.
	Certificate func() *tls.Certificate
	// Root is the CA of clients' certificates, unless the policy names another. It may be nil.
	Root *x509.Certificate
	// Places has the HTTP client and the environment with which token issuers' keys are fetched.
	Places secret.Places
}

// A Gateway accepts connections and routes each to its tenant. It is safe for concurrent use.
type Gateway struct {
	config   Config
	tls      *tls.Config
	registry atomic.Pointer[registry]
	pending  *pendingConns
	// Anyone can cause these refusals at any rate, so each kind is throttled before it reaches the log.
	unidentified, overloaded, lookups *throttle.Log
	closed                            atomic.Bool // nothing more may be recorded

	// retiring ends when Drain is called, and alive when Close is.
	retiring, alive context.Context
	retire, kill    context.CancelFunc
	open            sync.WaitGroup // counts listeners and connections
	closing         sync.WaitGroup // counts the tenants that are being closed

	mu      sync.Mutex // also ensures that no connection is admitted under a registry that has been replaced
	conns   map[*clientConn]struct{}
	streams int // HTTP/2 requests that are under way
}

// New returns a gateway that serves no client until it has been given a policy.
func New(c Config) *Gateway {
	g := &Gateway{config: c, pending: newPendingConns(512, 8, time.Second), conns: map[*clientConn]struct{}{}}
	g.alive, g.kill = context.WithCancel(context.Background())
	g.retiring, g.retire = context.WithCancel(g.alive)
	record := func(e audit.Event) (uint64, error) {
		if g.closed.Load() {
			return 0, nil
		}
		return c.Record(e)
	}
	g.unidentified, g.overloaded, g.lookups = throttle.NewPublic(record), throttle.NewPublic(record), throttle.NewPublic(record)
	g.registry.Store(new(registry))
	g.tls = &tls.Config{
		MinVersion: tls.VersionTLS12,
		NextProtos: []string{"http/1.1"},
		// The handshake only proves that the client has the key. The chain is verified later, because the
		// trusted CA depends on the client block.
		ClientAuth:     tls.RequestClientCert,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.Certificate(), nil },
	}
	return g
}

// Follow makes p the gateway's policy: it starts and stops tenants, and ends the traffic that p no longer
// allows. It returns the problems of the clients that can't be served, and serves the rest. Calls must not
// overlap.
func (g *Gateway) Follow(p *policy.Policy) []error {
	before := g.registry.Load()
	next, problems := g.newRegistry(p, before)
	g.mu.Lock()
	g.registry.Store(next)
	conns := slices.Collect(maps.Keys(g.conns))
	g.mu.Unlock()
	for _, c := range conns {
		// This may have to wait for an issuer's keys.
		go c.recheck(next)
	}
	for name, t := range before.tenants {
		if next.tenants[name] != t {
			g.closing.Go(t.close)
		}
	}
	return problems
}

// Serve accepts connections on l in the background, until the gateway drains or is closed. On a Unix socket,
// the peer's user identifies the client. Any other listener speaks TLS.
func (g *Gateway) Serve(l net.Listener) {
	context.AfterFunc(g.retiring, func() { l.Close() })
	g.open.Go(func() {
		warn := func(err error) { g.config.Logger.Warn("can't accept a connection", "error", err) }
		for {
			conn, err := netconn.Accept(connlimit.Listener{Listener: l}, warn)
			if err != nil {
				return
			}
			waiting, evict := context.WithCancel(g.alive)
			release := g.pending.acquire(conn.RemoteAddr(), evict)
			g.open.Go(func() {
				defer release()
				defer evict()
				g.authenticate(waiting, conn)
			})
		}
	})
}

// Drain stops accepting connections, and closes each open one as soon as it is idle. The returned channel is
// closed when none is left.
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
	for _, t := range g.registry.Load().tenants {
		g.closing.Go(t.close)
	}
	g.closing.Wait()
	g.open.Wait()
	// These ignore errors from the log, so they can't fail.
	_ = errors.Join(g.unidentified.Close(), g.overloaded.Close(), g.lookups.Close())
	g.closed.Store(true)
}

// Connections returns the number of open connections of each client.
func (g *Gateway) Connections() map[string]int {
	g.mu.Lock()
	defer g.mu.Unlock()
	counts := map[string]int{}
	for name, t := range g.registry.Load().tenants {
		counts[name] = t.connections
	}
	return counts
}

// isOwnName reports whether the gateway's own certificate names h. Wildcards don't count.
func (g *Gateway) isOwnName(h policy.Host) bool {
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
		// A certificate that the proxy issues for one of the loopback's names is valid for all of them.
		return err == nil && (named == h || named.IsLocalhost() && h.IsLocalhost())
	})
}
