package upstream

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

const handshakeTimeout = 30 * time.Second

// open returns a new connection to o. It never follows a failed handshake with a weaker one, because anyone on the
// path can make a handshake fail.
func (p *Pool) open(ctx context.Context, o origin) (conn, error) {
	raw, err := p.Dial(ctx, o.address)
	if err != nil {
		return nil, err
	}
	w := newWire(raw)
	var stream stream = w
	isHTTP2 := p.PlainHTTP2
	if o.scheme == "https" {
		secure, err := p.handshake(ctx, w, o)
		if err != nil {
			w.Close()
			return nil, handshakeError{err}
		}
		stream, isHTTP2 = secure, secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	if isHTTP2 {
		return newHTTP2Conn(ctx, o, w, stream)
	}
	return newHTTP1Conn(p, o, w, stream), nil
}

func (p *Pool) handshake(ctx context.Context, w *wire, o origin) (*tls.Conn, error) {
	config := p.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(o.address)
	}
	if config.NextProtos = []string{"h2", "http/1.1"}; o.onlyHTTP1 {
		config.NextProtos = config.NextProtos[1:]
	}
	// IIS and Apache renegotiate to ask for a client certificate. crypto/tls insists that the server's stays the same.
	config.Renegotiation = tls.RenegotiateFreelyAsClient
	config.CipherSuites = cipherSuites()
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Client(w, config)
	return secure, secure.HandshakeContext(ctx)
}

// cipherSuites returns Go's ciphers for TLS 1.2, and those with RSA key exchange that browsers and curl still offer.
// crypto/tls lists the latter last, and the handshake fails if someone on the path edits the list.
func cipherSuites() []uint16 {
	suites := []uint16{
		tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
		tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA,
	}
	for _, suite := range tls.CipherSuites() {
		suites = append(suites, suite.ID)
	}
	return suites
}
