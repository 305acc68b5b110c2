package dial

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/policy"
)

// Relays reports whether a plain HTTP request to t is handed to the company's
// proxy as a request. Few of those allow a tunnel to port 80.
func (d *Dialer) Relays(t policy.Target) bool {
	via := d.Upstream.proxyFor(t, true)
	return via != nil && !isSOCKS(via)
}

// A Relay sends the requests for which Relays is true.
type Relay struct {
	*http.Transport
	dialer *Dialer
	grants []*policy.Rule
}

// NewRelay takes a transport over. grants are as for Dial, and wrap gets each new connection.
func (d *Dialer) NewRelay(t *http.Transport, grants []*policy.Rule, wrap func(net.Conn) net.Conn) *Relay {
	via := d.Upstream.plain
	t.Proxy = func(r *http.Request) (*url.URL, error) {
		login, err := d.Upstream.login(r.Context(), via)
		return &url.URL{Scheme: "http", Host: via.Host, User: login}, err
	}
	t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		conn, err := d.Upstream.connect(ctx, via)
		if d.Logger != nil {
			d.Logger.Debug("dialled the corporate proxy for plain HTTP", "proxy", via.Host, "error", err)
		}
		if err != nil {
			return nil, err
		}
		return wrap(conn), nil
	}
	return &Relay{t, d, grants}
}

// RoundTrip is wary of what the proxy has to say by itself: that can quote the
// request, with the password in it.
func (r *Relay) RoundTrip(in *http.Request) (*http.Response, error) {
	via := r.dialer.Upstream.plain
	t, err := policy.ParseTarget(in.URL.Host, 0)
	switch {
	case err != nil:
	case strings.EqualFold(in.Method, http.MethodTrace), strings.EqualFold(in.Method, "TRACK"):
		err = &ProxyError{via.Host, "is never sent " + in.Method + ", as it would answer with its own password"}
	default:
		err = r.dialer.vet(in.Context(), t, r.grants)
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
	resp, err := r.Transport.RoundTrip(&out)
	if err == nil && (resp.StatusCode == http.StatusProxyAuthRequired || resp.Header["X-Squid-Error"] != nil || r.dialer.Upstream.gateway.spoke(resp)) {
		resp.Body.Close()
		login, _ := r.dialer.Upstream.login(in.Context(), via)
		return nil, r.dialer.Upstream.failure(via, login, resp)
	}
	if err == nil && resp.StatusCode >= http.StatusMultipleChoices {
		// Any other proxy's page can't be told from the origin's.
		if err = r.scrub(resp); err != nil {
			resp.Body.Close()
			return nil, turnedDown(via, resp.StatusCode)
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
