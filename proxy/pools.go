package proxy

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/upstream"
)

// streamWindow is how far an HTTP/2 server may get ahead of a slow client. It
// bounds a reply's memory, and its speed to this much in each round trip.
const streamWindow = 2 << 20

// pools keep upstream connections for reuse. Which addresses may be dialled
// depends on the rules that allow a request, so each set of rules has its own.
type pools struct {
	dialer *dial.Dialer
	held   connlimit.Quota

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
	way    way
}

// A way is how a request travels upstream.
type way int

const (
	negotiated way = iota // HTTP/1.1, or HTTP/2 if TLS offers it
	plainHTTP2            // as the client spoke it, for gRPC without TLS
	relayed               // as a request to the company's proxy
)

func (ps *pools) wayOf(x *exchange) way {
	switch {
	case x.request.TLS || x.header["Upgrade"] != nil:
	case x.in.ProtoMajor == 2:
		return plainHTTP2
	case ps.dialer.Relays(x.request.Target):
		return relayed
	}
	return negotiated
}

func (ps *pools) transport(x *exchange) http.RoundTripper {
	var grants strings.Builder
	for _, r := range x.grants {
		grants.WriteString(string(r.Position().Layer) + " " + r.ID() + "\x00")
	}
	key := poolKey{x.policy, grants.String(), ps.wayOf(x)}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.open == nil {
		ps.open = map[poolKey]pool{}
	}
	if ps.open[key] == nil {
		ps.open[key] = ps.newPool(x.grants, key.way)
	}
	if x.in.ContentLength != 0 {
		return guardedPool{ps.open[key], x}
	}
	return ps.open[key]
}

// newPool sets no limit on the wait for an answer: a model may think for long.
func (ps *pools) newPool(grants []*policy.Rule, w way) pool {
	t := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, err := ps.dial(ctx, address, grants)
			if err != nil {
				return nil, err
			}
			return watch(conn), nil
		},
		TLSClientConfig:       ps.dialer.Upstream.TLS(),
		HTTP2:                 &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow},
		ForceAttemptHTTP2:     true,
		DisableCompression:    true,
		MaxIdleConns:          1024,
		MaxIdleConnsPerHost:   512,
		IdleConnTimeout:       90 * time.Second,
		TLSHandshakeTimeout:   30 * time.Second,
		ExpectContinueTimeout: time.Second,
	}
	var made pool = t
	switch w {
	case plainHTTP2:
		t.Protocols = new(http.Protocols)
		t.Protocols.SetUnencryptedHTTP2(true)
	case relayed:
		made = ps.dialer.NewRelay(t, grants, watch)
	case negotiated:
		made = &upstream.Pool{Transport: t}
	}
	t.DialContext = ps.counted(t.DialContext)
	return made
}

func (ps *pools) dial(ctx context.Context, address string, grants []*policy.Rule) (net.Conn, error) {
	if s := sessionIn(ctx); s != nil && s.call != nil {
		select {
		case conn := <-s.call.spare:
			return conn, nil
		default:
		}
	}
	target, err := policy.ParseTarget(address, 0)
	if err != nil {
		return nil, err
	}
	return ps.dialer.Dial(ctx, target, grants)
}

// keepOnly drops the pools of every other policy, whose addresses pol has not judged.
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
