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

// A GatewayError is what a postern gateway has answered in place of the origin.
type GatewayError struct {
	Gateway    string
	Status     int
	Details    string // in the gateway's words
	RetryAfter time.Duration
}

// Refuses reports whether it is the gateway's policy that stands in the way.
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

// A gateway is what an https proxy needs beyond a password.
type gateway struct {
	isPostern        bool
	roots            *x509.CertPool // nil for the usual ones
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

// proxyTLS returns nil for a proxy that speaks none. The certificate is read anew, as it may have been renewed.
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

// spoke reports whether a reply is the gateway's own.
func (g gateway) spoke(resp *http.Response) bool {
	return g.isPostern && resp.StatusCode >= http.StatusBadRequest && strings.HasPrefix(resp.Header.Get("Proxy-Status"), "postern; error=")
}

// failure passes on the words of a gateway, and of no other proxy.
func (u *Upstream) failure(via *url.URL, login *url.Userinfo, resp *http.Response) error {
	_, quoted, _ := strings.Cut(resp.Header.Get("Proxy-Status"), "; details=")
	details, err := strconv.Unquote(quoted)
	if err != nil || !u.gateway.spoke(resp) {
		return turnedDown(via, resp.StatusCode)
	}
	if password, _ := login.Password(); password != "" {
		details = strings.NewReplacer(password, secret.Redacted, basicToken(login), secret.Redacted).Replace(details)
	}
	seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
	return &GatewayError{via.Host, resp.StatusCode, textfile.Printable(fmt.Sprintf("%.300s", details)), time.Duration(seconds) * time.Second}
}
