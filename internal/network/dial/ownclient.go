package dial

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"sync"

	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/policy"
)

// OwnClient returns the HTTP client for postern's own requests, such as those to a token
// endpoint. The policy's allowlist does not apply to it, but its corporate proxy and name
// servers do. It follows no redirect, which would send a secret elsewhere, and it never
// dials a link-local or cloud metadata address.
func OwnClient(p *policy.Policy, env []string) *http.Client {
	return &http.Client{
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: lazyTransport(sync.OnceValues(func() (*http.Transport, error) {
			upstream, err := NewUpstream(p, env)
			if err != nil {
				return nil, err
			}
			return &http.Transport{
				TLSClientConfig: upstream.TLS(), ForceAttemptHTTP2: true, IdleConnTimeout: timeout,
				DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
					return dialOwn(ctx, address, upstream)
				},
			}, nil
		})),
	}
}

// A lazyTransport is built on first use, so it costs nothing in a run that never needs it.
type lazyTransport func() (*http.Transport, error)

// Transport returns the real transport, for a caller that needs a copy with other root certificates.
func (l lazyTransport) Transport() (*http.Transport, error) { return l() }

func (l lazyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	t, err := l()
	if err != nil {
		return nil, err
	}
	return t.RoundTrip(r)
}

func dialOwn(ctx context.Context, address string, upstream *Upstream) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t, err := policy.ParseTarget(address, 0)
	if err != nil {
		return nil, err
	}
	if via := upstream.proxyFor(t, t.Port == httpPort); via != nil && (!t.Host.Addr().IsValid() || ownMayDial(t.Host.Addr())) {
		return upstream.tunnel(ctx, via, t)
	}
	addrs, err := resolve(ctx, t.Host, upstream.servers, new(lookupStats))
	var passed []netip.AddrPort
	for _, addr := range addrs {
		if ownMayDial(addr) {
			passed = append(passed, netip.AddrPortFrom(addr.Unmap(), t.Port))
		}
	}
	if err == nil && passed == nil {
		err = errors.New("its address is a link-local or cloud metadata one")
	}
	if err != nil {
		return nil, err
	}
	return race(ctx, passed, nil)
}

func ownMayDial(addr netip.Addr) bool {
	inner, wraps := addrclass.Wrapped(addr)
	return !addrclass.Of(addr).NeedsExactName() && (!wraps || !addrclass.Of(inner).NeedsExactName())
}
