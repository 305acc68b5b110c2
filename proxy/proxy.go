// Package proxy is an HTTP and SOCKS5 proxy that forwards what a policy allows
// and refuses the rest.
//
//	p, err := proxy.New(proxy.Config{
//		Policy: func() *policy.Policy { return pol },
//		Record: log.Write,
//	})
//	…
//	go p.Serve(listener)
//	defer p.Close()
//
// A connection is tunnelled untouched unless its host has a credential, or a
// rule about methods or paths. Then the proxy inspects it: it terminates TLS with
// a certificate from its own CA, and decides on each request. Every decision is
// recorded before the first byte goes upstream. A panic, even in one of Config's
// functions, ends only the connection or request that caused it.
//
// To read the code, follow a request through door.go, connection.go, request.go,
// forward.go and dial.go. docs/internals/life-of-a-request.md is a guide to them.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/internal/credential/database"
	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/network/ca"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/upstream"
)

const (
	// greetingTimeout is how long a client has to send its ClientHello or a request's header.
	greetingTimeout = time.Minute
	// closeGrace is how long Close waits for data that clients have already sent to go out.
	closeGrace = 2 * time.Second
)

// Config is what a Proxy needs. Policy and Record are always required.
type Config struct {
	// Policy returns the current policy. Call Recheck after it changes. Its upstream
	// block is read only once, by New.
	Policy func() *policy.Policy
	// Record logs an event and returns its sequence number. If it fails for a
	// decision, the connection or request is refused.
	Record func(audit.Event) (uint64, error)
	// Broker adds secrets to requests. It is required if the policy has a credential,
	// and must have been made for that policy.
	Broker *broker.Broker
	// Names maps the fake IPs that it has given out back to host names. It may be nil.
	Names *dnsfilter.Filter
	// Environ supplies HTTPS_PROXY, HTTP_PROXY and NO_PROXY for a corporate proxy. It is
	// required if the policy's upstream block has a secret that does not come from a file.
	Environ []string
	// Ask puts the question e to the user, and records both it and the answer. It returns
	// e with the decision Allow or Deny, or with Ask to have it decided again. decide
	// returns what the current policy says. If Ask is nil, whatever needs approval is refused.
	Ask func(ctx context.Context, e audit.Event, decide func() policy.Decision) audit.Event
	// Program names the process behind a client. It is called for refusals and questions,
	// and for every connection if the policy records programs. It may be nil.
	Program func(client net.Addr) string
	// Reserved reports whether a port of this machine must never be dialled. It may be nil.
	Reserved func(port uint16) bool
	// Exposed reports whether a port of this machine's loopback leads into a sandbox. The proxy sends no secret
	// there, unless TLS has verified the server. It may be nil.
	Exposed func(port uint16) bool
	// Loopback is the clients' own. If it is nil, a loopback address means this machine's, and needs a rule.
	Loopback *Loopback
	// API serves the requests for http://postern.invalid, which never go upstream. It may be nil.
	API http.Handler
	// Authority is the CA that signs certificates for inspected hosts. If it is nil, New makes one.
	Authority *tls.Certificate
	// Logger gets diagnostics, and at debug level a line for each step of a connection.
	// It never gets a secret, a header or a URL's path. It may be nil.
	Logger hclog.Logger
}

// A Proxy serves clients on any number of listeners. It is safe for concurrent use.
type Proxy struct {
	config         Config
	issuer         *ca.Issuer
	dialer         *dial.Dialer
	server         *httpServer
	connectHandler http.Handler

	pools        pools
	redirects    redirects
	rates        rateLimits
	bodies       payload.Budget  // memory for the bodies that rules look into
	replays      upstream.Budget // memory for the bodies that may have to be sent again
	loginKeys    database.KeyCache
	watched      watchlist
	expiry       expiryClock
	quotas       quotas
	sheddable    sheddable
	stopShedding func()

	// draining ends when Close begins, and alive when Close's grace period is over.
	draining, alive context.Context
	drain, kill     context.CancelFunc
	work            *workGroup
}

// New returns a proxy that has no listener yet. It fails if c lacks something that the policy needs.
func New(c Config) (*Proxy, error) {
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("proxy: %w", err)
	}
	if c.Broker == nil {
		c.Broker = broker.New(broker.Config{})
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	issuer, err := ca.NewIssuer(c.Authority)
	if err != nil {
		return nil, err
	}
	corporate, err := dial.NewUpstream(c.Policy(), c.Environ)
	if err != nil {
		return nil, err
	}
	p := &Proxy{config: c, issuer: issuer, work: newWorkGroup()}
	p.dialer = &dial.Dialer{Policy: c.Policy, Upstream: corporate, Reserved: c.Reserved, Logger: c.Logger.Named("dial")}
	p.alive, p.kill = context.WithCancel(context.Background())
	p.draining, p.drain = context.WithCancel(p.alive)
	debugLog := c.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	p.server, p.connectHandler = newHTTPServer(p.alive, p.serveHTTP, debugLog), p.newConnectHandler(debugLog)
	p.pools.open, p.rates.windows = map[poolKey]pool{}, map[ruleName]*connlimit.Window{}
	p.watched.watches, p.sheddable.clients = map[*watch]struct{}{}, map[*client]uint64{}
	p.redirects.names = c.Names
	p.expiry.now, p.expiry.changed = time.Now, make(chan struct{}, 1)
	p.watchExpiry(c.Policy())
	p.stopShedding = connlimit.OnShortMemory(p.shed)
	return p, nil
}

func (c *Config) check() error {
	if c.Policy == nil || c.Record == nil {
		return errors.New("both Config.Policy and Config.Record must be set")
	}
	pol := c.Policy()
	if c.Broker != nil {
		if err := c.Broker.Check(pol); err != nil {
			return err
		}
	} else if credentials := pol.Credentials(); len(credentials) > 0 {
		return fmt.Errorf("the policy has %s, so Config.Broker must be set", credentials[0].Rule.ID())
	}
	u := pol.Upstream()
	if c.Environ == nil && (u.User != "" && u.Password.File == "" || u.Certificate != "" && u.Key.File == "") {
		return errors.New("the policy's upstream block has a secret that is not in a file, so Config.Environ must be set")
	}
	return nil
}

// CA returns, as PEM, the certificate that clients of inspected hosts must trust.
func (p *Proxy) CA() []byte { return p.issuer.PEM() }

// Close closes the listeners, waits briefly for what clients have already sent to
// go out, and then ends every connection. Nothing is recorded after it returns.
func (p *Proxy) Close() error {
	p.stopShedding()
	p.drain()
	grace := time.AfterFunc(closeGrace, p.kill)
	defer grace.Stop()
	p.work.wait()
	p.kill()
	p.pools.closeAll()
	return p.server.http.Close()
}

// A workGroup is like a sync.WaitGroup, but begin fails once a wait has finished.
type workGroup struct {
	count   atomic.Int64 // includes 1 for the group itself, until wait is called
	waiting sync.Once
	idle    chan struct{}
}

func newWorkGroup() *workGroup {
	w := &workGroup{idle: make(chan struct{})}
	w.count.Store(1)
	return w
}

func (w *workGroup) begin() bool {
	for {
		if n := w.count.Load(); n == 0 || w.count.CompareAndSwap(n, n+1) {
			return n > 0
		}
	}
}

func (w *workGroup) end() {
	if w.count.Add(-1) == 0 {
		close(w.idle)
	}
}

func (w *workGroup) wait() {
	w.waiting.Do(w.end)
	<-w.idle
}
