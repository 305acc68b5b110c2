package dial

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/policy"
)

// Relays reports whether plain HTTP requests to t are sent to the corporate proxy as requests
// instead of through a tunnel. Few such proxies allow a tunnel to port 80.
func (d *Dialer) Relays(t policy.Target) bool {
	via := d.Upstream.proxyFor(t, true)
	return via != nil && !isSOCKS(via)
}

// A Relay is the http.RoundTripper for the targets for which Relays is true.
type Relay struct {
	Pool
	dialer *Dialer
	grants []*policy.Rule
}

// A Pool sends requests over the connections that it gets from Relay.Dial.
type Pool interface {
	http.RoundTripper
	CloseIdleConnections()
}

// NewRelay returns a Relay that sends its requests with pool. grants are as for Dial.
func (d *Dialer) NewRelay(pool Pool, grants []*policy.Rule) *Relay { return &Relay{pool, d, grants} }

// Dial connects to the corporate proxy, whatever the address.
func (r *Relay) Dial(ctx context.Context, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	d, start := r.dialer, time.Now()
	conn, err := d.Upstream.connect(ctx, d.Upstream.plain)
	if d.Logger != nil && d.Logger.IsDebug() {
		logDial(d.Logger.With("target", "any plain HTTP", "proxy", d.Upstream.plain.Host), start, conn, err)
	}
	return conn, err
}

// RoundTrip applies the address guard and sends the request. The proxy's own error pages can
// quote the request with its password, so they are replaced or scrubbed.
func (r *Relay) RoundTrip(in *http.Request) (*http.Response, error) {
	via := r.dialer.Upstream.plain
	t, err := policy.ParseTarget(in.URL.Host, 0)
	switch {
	case err != nil:
	case strings.EqualFold(in.Method, http.MethodTrace), strings.EqualFold(in.Method, "TRACK"):
		err = &ProxyError{via.Host, "is never sent " + in.Method + ", as it would answer with its own password"}
	default:
		err = r.dialer.checkProxied(in.Context(), t, r.grants, r.dialer.debugLog(t))
	}
	if err != nil {
		return nil, err
	}
	path, _, _ := strings.Cut(in.URL.RequestURI(), "?")
	if in.URL.Opaque != "" && strings.HasPrefix(in.URL.Opaque, "//") {
		path = strings.TrimPrefix(in.URL.Opaque, "//"+in.Host)
	}
	out, absolute := *in, *in.URL
	out.URL, absolute.Opaque = &absolute, "//"+strings.TrimSuffix(in.URL.Host, ":80")+strings.TrimPrefix(path, "*")
	login, err := r.dialer.Upstream.login(in.Context(), via)
	if err != nil {
		return nil, err
	} else if login != nil {
		out.Header = in.Header.Clone()
		out.Header.Set("Proxy-Authorization", "Basic "+basicToken(login))
	}
	resp, err := r.Pool.RoundTrip(&out)
	if err == nil && (resp.StatusCode == http.StatusProxyAuthRequired || resp.Header["X-Squid-Error"] != nil || r.dialer.Upstream.gateway.wrote(resp)) {
		resp.Body.Close()
		return nil, r.dialer.Upstream.failure(via, login, resp)
	}
	if err == nil && resp.StatusCode >= http.StatusMultipleChoices {
		// Other proxies' error pages can't be told from the origin's, so scrub every error and redirect.
		if err = r.scrub(resp); err != nil {
			resp.Body.Close()
			return nil, statusError(via, resp.StatusCode)
		}
	}
	return resp, err
}

func (r *Relay) scrub(resp *http.Response) error {
	login, err := r.dialer.Upstream.login(resp.Request.Context(), r.dialer.Upstream.plain)
	if login == nil {
		return err
	}
	password, _ := login.Password()
	return scrub.NewSet([]scrub.Pair{{Secret: basicToken(login), Placeholder: "redacted"}, {Secret: password, Placeholder: "redacted"}}).Reply(resp)
}
