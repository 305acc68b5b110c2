package dial

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// A GatewayError is an error reply from an upstream postern gateway, as opposed to one from the origin.
type GatewayError struct {
	Gateway    string
	Status     int
	Details    string // the gateway's explanation
	RetryAfter time.Duration
}

// Refuses reports whether the gateway's policy refused the request.
func (e *GatewayError) Refuses() bool {
	return e.Status == http.StatusForbidden || e.Status == http.StatusTooManyRequests
}

func (e *GatewayError) Error() string {
	switch {
	case e.Refuses():
		return fmt.Sprintf("the gateway %s refuses it: %s", e.Gateway, e.Details)
	case e.Status == http.StatusProxyAuthRequired:
		return fmt.Sprintf("the gateway %s does not know this machine: %s; see the policy's upstream block", e.Gateway, e.Details)
	}
	return fmt.Sprintf("the gateway %s says: %s", e.Gateway, e.Details)
}

// A gateway holds the settings for a corporate proxy that is reached over TLS.
type gateway struct {
	isPostern        bool
	roots            *x509.CertPool // nil to use the same roots as for origins
	certificate, key *secret.Source // nil for none
}

func newGateway(p policy.Upstream, env []string) gateway {
	g := gateway{isPostern: p.Gateway}
	if p.ProxyRoots != "" {
		g.roots = x509.NewCertPool()
		g.roots.AppendCertsFromPEM([]byte(p.ProxyRoots))
	}
	if p.Certificate != "" {
		g.certificate = &secret.Source{SecretSource: policy.SecretSource{File: p.Certificate}, Text: true}
		g.key = &secret.Source{SecretSource: p.Key, Places: secret.Places{Environ: env}, Text: true}
	}
	return g
}

// proxyTLS returns nil if the proxy does not use TLS. It reads the client certificate each time, as that may have been renewed.
func (u *Upstream) proxyTLS(ctx context.Context, via *url.URL) (*tls.Config, error) {
	if via.Scheme != "https" {
		return nil, nil
	}
	config := &tls.Config{RootCAs: u.gateway.roots}
	if config.RootCAs == nil {
		config.RootCAs = u.roots()
	}
	if u.gateway.key == nil {
		return config, nil
	}
	pair, err := u.gateway.keyPair(ctx)
	if err != nil {
		return nil, &ProxyError{via.Host, "can't be shown a certificate: " + err.Error()}
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return config, nil
}

func (g gateway) keyPair(ctx context.Context) (tls.Certificate, error) {
	certificate, err := g.certificate.Get(ctx)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := g.key.Get(ctx)
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair([]byte(certificate.Reveal()), []byte(key.Reveal()))
	if err != nil {
		return pair, fmt.Errorf("%s and %s are not a certificate and its key, in PEM", g.certificate, g.key)
	}
	return pair, nil
}

// wrote reports whether a reply came from a postern gateway itself.
func (g gateway) wrote(resp *http.Response) bool {
	return g.isPostern && resp.StatusCode >= http.StatusBadRequest && strings.HasPrefix(resp.Header.Get("Proxy-Status"), "postern; error=")
}

// failure turns a proxy's error reply into an error. It includes the reply's text only if the proxy is a postern gateway.
func (u *Upstream) failure(via *url.URL, login *url.Userinfo, resp *http.Response) error {
	_, quoted, _ := strings.Cut(resp.Header.Get("Proxy-Status"), "; details=")
	details, err := strconv.Unquote(quoted)
	if err != nil || !u.gateway.wrote(resp) {
		return statusError(via, resp.StatusCode)
	}
	if password, _ := login.Password(); password != "" {
		details = strings.NewReplacer(password, secret.Redacted, basicToken(login), secret.Redacted).Replace(details)
	}
	seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
	return &GatewayError{via.Host, resp.StatusCode, textfile.Printable(fmt.Sprintf("%.300s", details)), time.Duration(seconds) * time.Second}
}
