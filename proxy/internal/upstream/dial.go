package upstream

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

const (
	handshakeTimeout = 30 * time.Second
	// modernTimeout is shorter, because a server that can't read a long ClientHello may never answer it.
	modernTimeout = 10 * time.Second
)

// open returns a new connection to o. If today's usual handshake fails, it tries one that old servers understand.
func (p *Pool) open(ctx context.Context, o origin, oldTLS bool) (conn, error) {
	raw, err := p.Dial(ctx, o.address)
	if err != nil {
		return nil, err
	}
	w := newWire(raw)
	var stream stream = w
	isHTTP2 := p.PlainHTTP2
	if o.scheme == "https" {
		secure, err := p.handshake(ctx, w, o, oldTLS)
		if err != nil {
			w.Close()
			if is[*tls.CertificateVerificationError](err) || oldTLS || ctx.Err() != nil {
				return nil, handshakeError{err}
			}
			c, again := p.open(ctx, o, true)
			if again == nil {
				p.update(o, func(s *server) { s.needsOldTLS = true })
			} else if !is[handshakeError](again) {
				again = handshakeError{err} // a failure to dial again says less than the first one
			}
			return c, again
		}
		stream, isHTTP2 = secure, secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	if isHTTP2 {
		return newHTTP2Conn(ctx, o, w, stream)
	}
	return newHTTP1Conn(p, o, w, stream), nil
}

func (p *Pool) handshake(ctx context.Context, w *wire, o origin, oldTLS bool) (*tls.Conn, error) {
	config, timeout := p.TLS.Clone(), modernTimeout
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(o.address)
	}
	if config.NextProtos = []string{"h2", "http/1.1"}; o.onlyHTTP1 {
		config.NextProtos = config.NextProtos[1:]
	}
	// IIS and Apache renegotiate to ask for a client certificate. crypto/tls insists that the server's stays the same.
	config.Renegotiation = tls.RenegotiateFreelyAsClient
	if oldTLS {
		timeout = handshakeTimeout
		offerOldTLS(config)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	secure := tls.Client(w, config)
	return secure, secure.HandshakeContext(ctx)
}

// offerOldTLS adds the ciphers that OpenSSL offers by default and Go no longer does. It leaves out post-quantum keys,
// which make the ClientHello longer than a packet, because some servers and firewalls can't take that.
// The lowest version is still TLS 1.2, and the certificate is checked as always.
func offerOldTLS(c *tls.Config) {
	c.CurvePreferences = []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521}
	c.CipherSuites = []uint16{
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256,
		tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
		tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA, tls.TLS_RSA_WITH_AES_128_CBC_SHA256,
	}
	for _, suite := range tls.CipherSuites() {
		c.CipherSuites = append(c.CipherSuites, suite.ID)
	}
}
