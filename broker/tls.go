package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"sync"

	"github.com/postern/postern/internal/format/keypair"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// A Handshake is a credential's own way to set up TLS with its hosts: the CAs that are trusted, and the client
// certificate, if any. A connection may be reused only for a request with the same *Handshake. When a certificate
// is renewed, the credential gets a new one. nil stands for the usual way.
type Handshake struct {
	roots       *x509.CertPool
	serverName  string
	certificate *tls.Certificate
	// A resumed session keeps the client's identity, so sessions are not shared either.
	sessions tls.ClientSessionCache
}

// Config returns a copy of base, which is the configuration for other hosts, changed as h says.
func (h *Handshake) Config(base *tls.Config) *tls.Config {
	config := base.Clone()
	if h == nil {
		return config
	}
	if config.ClientSessionCache = h.sessions; h.roots != nil {
		config.RootCAs = h.roots
	}
	if h.serverName != "" {
		config.ServerName = h.serverName
	}
	if h.certificate != nil {
		// With Certificates, crypto/tls would withhold a certificate whose issuer the server does not list.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return h.certificate, nil }
	}
	return config
}

// TLSConfig returns the configuration for a connection that gets the credential c, and is not kept for any other
// use. base is the configuration for other hosts, with the host in ServerName. A failure is an *Error.
func (b *Broker) TLSConfig(ctx context.Context, c *policy.Credential, base *tls.Config) (*tls.Config, error) {
	found := b.lookUp([]*policy.Credential{c})
	if found == nil {
		return nil, fmt.Errorf("the broker was not given %s", c.Rule.ID())
	}
	h, err := found[0].handshakes.current(ctx)
	if err != nil {
		return nil, found[0].noSecret(ctx, err)
	}
	return h.Config(base), nil
}

type handshakeKey struct{}

// HandshakeOf returns the Handshake of a request that Send passes to its RoundTripper, or nil.
func HandshakeOf(r *http.Request) *Handshake {
	h, _ := r.Context().Value(handshakeKey{}).(*Handshake)
	return h
}

func withHandshake(r *http.Request, h *Handshake) *http.Request {
	if h == nil {
		return r
	}
	return r.WithContext(context.WithValue(r.Context(), handshakeKey{}, h))
}

// handshake returns the Handshake for the request. One credential's CAs never vouch for the server that gets
// another's secret.
func (u Use) handshake(ctx context.Context) (*Handshake, error) {
	if u.chosen != nil {
		h, err := u.chosen.handshakes.current(ctx)
		if err != nil {
			return nil, u.chosen.noSecret(ctx, err)
		}
		return h, nil
	} else if u.voucher != nil {
		return u.voucher.handshakes.anonymous(), nil
	}
	return nil, nil
}

// handshakes makes the Handshakes of one credential.
type handshakes struct {
	certificate, key *secret.Source // either may be nil
	anonymous        func() *Handshake

	mu                sync.Mutex
	latest            *Handshake
	latestPEM, itsKey secret.Value
}

func newHandshakes(c *credential) *handshakes {
	return &handshakes{
		certificate: c.places.Source(c.TLS.Certificate, true), key: c.places.Source(c.TLS.Key, true),
		anonymous: sync.OnceValue(func() *Handshake {
			if c.TLS.Roots == "" && c.TLS.ServerName == "" {
				return nil
			}
			h := &Handshake{serverName: c.TLS.ServerName, sessions: tls.NewLRUClientSessionCache(0)}
			if c.TLS.Roots != "" {
				h.roots = x509.NewCertPool()
				h.roots.AppendCertsFromPEM([]byte(c.TLS.Roots))
			}
			return h
		}),
	}
}

// current returns the Handshake with the certificate that the credential's sources now give, if it has any.
func (hs *handshakes) current(ctx context.Context) (*Handshake, error) {
	if hs.certificate == nil {
		return hs.anonymous(), nil
	}
	certificate, err := hs.certificate.Get(ctx)
	key := certificate
	if err == nil && hs.key != nil {
		key, err = hs.key.Get(ctx)
	}
	if err != nil {
		return nil, err
	}
	h, err := hs.presenting(certificate, key)
	if err != nil {
		// The next request may find a renewed pair.
		if hs.certificate.Drop(certificate); hs.key != nil {
			hs.key.Drop(key)
		}
		return nil, fmt.Errorf("%s: %w", hs.certificate, err)
	}
	return h, nil
}

// presenting returns the Handshake for a certificate and its key, which is the same one for as long as they are.
func (hs *handshakes) presenting(certificate, key secret.Value) (*Handshake, error) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.latest == nil || !hs.latestPEM.Equal(certificate) || !hs.itsKey.Equal(key) {
		pair, err := keypair.Parse(certificate.Reveal(), key.Reveal())
		if err != nil {
			return nil, err
		}
		h := &Handshake{certificate: pair, sessions: tls.NewLRUClientSessionCache(0)}
		if base := hs.anonymous(); base != nil {
			h.roots, h.serverName = base.roots, base.serverName
		}
		hs.latest, hs.latestPEM, hs.itsKey = h, certificate, key
	}
	return hs.latest, keypair.CheckExpiry(hs.latest.certificate)
}

// A certificateOnly is the injector of a credential whose only secret is its client certificate.
type certificateOnly struct{ defaults }

func newCertificateOnly(c *credential) injector { return certificateOnly{defaults{c}} }

func (certificateOnly) send(_ Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	return next.RoundTrip(r)
}
