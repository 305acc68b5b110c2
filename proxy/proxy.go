// Package proxy carries what a policy allows, and refuses the rest.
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
// rule about methods or paths. Then TLS is ended with a certificate from CA,
// and each request is decided by itself. Every decision is recorded before its
// first byte goes upstream. A panic, in a function of Config too, ends only the
// connection or request that it came from.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/elazarl/goproxy"
	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/authority"
)

const (
	// greetingTimeout bounds the wait for a ClientHello or a request's header.
	// Nothing bounds the wait for an answer.
	greetingTimeout = time.Minute
	// closeGrace is how long Close lets data that was already sent go on its way.
	closeGrace = 2 * time.Second
)

// Config is what a Proxy needs.
type Config struct {
	// Policy returns the current policy.
	Policy func() *policy.Policy
	// Record logs an event and returns its sequence number. If it fails, what
	// the event describes is not done.
	Record func(audit.Event) (uint64, error)
	// Broker adds the secrets. It may be nil only if the policy has no credential.
	Broker *broker.Broker
	// Names tells which name a stand-in address is for. It may be nil.
	Names *dnsfilter.Filter
	// Environ has the HTTPS_PROXY, HTTP_PROXY and NO_PROXY of a proxy further up,
	// and is where its password is read. The policy's upstream is read only by New.
	Environ []string
	// Ask waits for the user's answer to e, and returns e with that in it: Allow,
	// Deny, or Ask to have it decided again. It records the question and the
	// answer. decide returns what the current policy says. Nil refuses.
	Ask func(ctx context.Context, e audit.Event, decide func() policy.Decision) audit.Event
	// Program names the process behind a client that is refused or asked about, and
	// behind every client if the policy records programs. It may be nil.
	Program func(client net.Addr) string
	// Reserved reports whether a port of this machine must never be dialled. It may be nil.
	Reserved func(port uint16) bool
	// Desk gets the requests for http://postern.invalid, which never leave. It may be nil.
	Desk http.Handler
	// Authority signs the certificates of inspected hosts. If it is nil, the proxy makes one.
	Authority *tls.Certificate
	// Logger gets diagnostics. Nil drops them.
	Logger hclog.Logger
}

// A Proxy is safe for concurrent use.
type Proxy struct {
	config       Config
	authority    *authority.Authority
	dialer       *dial.Dialer
	front        *goproxy.ProxyHttpServer
	sessions     *sessionServer
	pools        pools
	redirects    redirects
	rates        rates
	bodies       payload.Room
	watched      watchlist
	load         load
	clock        clock
	stopShedding func()

	// draining ends when Close begins, and alive when its grace is over.
	draining, alive context.Context
	drain, kill     context.CancelFunc
	work            workCount
}

// New returns a proxy that serves nothing yet.
func New(c Config) (*Proxy, error) {
	if c.Policy == nil || c.Record == nil {
		return nil, errors.New("proxy: Config needs Policy and Record")
	}
	if c.Broker == nil {
		c.Broker = broker.New(broker.Config{})
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	ca, err := authority.Of(c.Authority)
	if err != nil {
		return nil, err
	}
	upstream, err := dial.NewUpstream(c.Policy(), c.Environ)
	if err != nil {
		return nil, err
	}
	p := &Proxy{config: c, authority: ca, dialer: &dial.Dialer{Policy: c.Policy, Upstream: upstream, Reserved: c.Reserved}}
	p.alive, p.kill = context.WithCancel(context.Background())
	p.draining, p.drain = context.WithCancel(p.alive)
	p.front = p.newFront()
	p.pools.dialer, p.redirects.names = p.dialer, c.Names
	p.sessions = newSessionServer(p.alive, p.serveHTTP, c.Logger)
	p.clock.now, p.clock.changed = time.Now, make(chan struct{}, 1)
	p.awaitExpiry(c.Policy())
	p.stopShedding = connlimit.OnShortMemory(p.shed)
	return p, nil
}

// CA returns, as PEM, the certificate that clients of inspected hosts must trust.
func (p *Proxy) CA() []byte { return p.authority.PEM() }

// Close closes the listeners, briefly lets what clients have already sent go
// out, and then ends every connection. Nothing is recorded after it returns.
func (p *Proxy) Close() error {
	p.stopShedding()
	p.drain()
	grace := time.AfterFunc(closeGrace, p.kill)
	defer grace.Stop()
	p.work.wait()
	p.kill()
	p.pools.keepOnly(nil)
	return p.sessions.close()
}

// A workCount is a WaitGroup that refuses new work once it has been waited for.
type workCount struct {
	mu     sync.Mutex
	n      int
	idle   chan struct{} // not nil once somebody waits
	closed bool
}

func (w *workCount) begin() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.n++
	}
	return !w.closed
}

func (w *workCount) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.n--
	w.closeIfIdle()
}

func (w *workCount) closeIfIdle() {
	if w.n == 0 && w.idle != nil && !w.closed {
		w.closed = true
		close(w.idle)
	}
}

func (w *workCount) wait() {
	w.mu.Lock()
	if w.idle == nil {
		w.idle = make(chan struct{})
	}
	w.closeIfIdle()
	idle := w.idle
	w.mu.Unlock()
	<-idle
}
