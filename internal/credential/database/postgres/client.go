package postgres

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

var (
	errNotPostgres = &database.Refusal{Reason: audit.InvalidInput, Message: "this port carries only log-ins to PostgreSQL"}
	errClientLeft  = &database.Failure{Reason: audit.Abandoned, Message: "the client left before it had logged in; its password must be the placeholder"}
)

// A client is the side on which postern acts as the server.
type client struct {
	net.Conn
	certificate *x509.Certificate // certificate is the one that the client was shown, or nil if it has no TLS.
}

// clientError describes an error in reading from the client.
func clientError(err error) error {
	if errors.Is(err, errLength) {
		return errNotPostgres
	}
	return errClientLeft
}

// greet answers the client's requests for encryption, and returns its first other message.
func (c *client) greet(config *tls.Config) (code uint32, body []byte, err error) {
	const tlsHandshake, maxRequests = 0x16, 3
	for range maxRequests {
		first, err := readByte(c)
		if err != nil {
			return 0, nil, errClientLeft
		}
		again := &rewound{c.Conn, io.MultiReader(bytes.NewReader([]byte{first}), c.Conn)}
		if first == tlsHandshake && c.certificate == nil {
			if err := c.startTLS(again, config); err != nil {
				return 0, nil, err
			}
			continue
		}
		whole, err := readBody(again, maxPacket)
		if err != nil {
			return 0, nil, clientError(err)
		}
		switch code, body, _ = cutCode(whole); {
		case code == sslRequest && c.certificate == nil:
			_, _ = io.WriteString(c, "S") // If this fails, so does the next read.
			if err := c.startTLS(c.Conn, config); err != nil {
				return 0, nil, err
			}
		case code == sslRequest, code == gssRequest:
			_, _ = io.WriteString(c, "N")
		default:
			return code, body, nil
		}
	}
	return 0, nil, errNotPostgres
}

// A rewound connection gives its first byte again.
type rewound struct {
	net.Conn
	all io.Reader
}

func (r *rewound) Read(p []byte) (int, error) { return r.all.Read(p) }

func (c *client) startTLS(conn net.Conn, config *tls.Config) error {
	pair, err := config.GetCertificate(nil)
	if err != nil {
		return err
	}
	config = config.Clone()
	config.NextProtos, config.Certificates, config.GetCertificate = []string{alpn}, []tls.Certificate{*pair}, nil
	secure := tls.Server(conn, config)
	if c.Conn, c.certificate = secure, pair.Leaf; secure.Handshake() != nil {
		return &database.Failure{Reason: audit.Handshake, Message: "the client gave up on TLS; it must trust postern's CA, and not the database's own"}
	}
	return nil
}

// A clientProof is the last message of a client's SCRAM exchange.
type clientProof struct {
	keys       *database.KeyCache
	transcript string
	proof      []byte
	signature  string // signature is the server's last message, once check has succeeded.
}

// check reports whether the client made the proof with password.
func (p *clientProof) check(password string) bool {
	proof, signature := scramProofs(saltedPassword(p.keys, password, []byte(clientSalt), clientIterations), p.transcript)
	if !hmac.Equal(proof, p.proof) {
		return false
	}
	p.signature = "v=" + encode(signature)
	return true
}

// challenge has the client prove its password. That is SCRAM although a placeholder is no secret, because a client may
// insist on it, and on channel binding.
func (c *client) challenge(start *startup, keys *database.KeyCache) (*clientProof, error) {
	offer, binding := terminated(scram, ""), channelBinding(c.certificate)
	if binding != "" {
		offer = terminated(scramPlus) + offer
	}
	body, err := c.exchange(append(start.negotiation(), authentication(authSASL, offer)...))
	if err != nil {
		return nil, err
	}
	_, sized, _ := strings.Cut(body, "\x00")
	parts := strings.SplitN(sized[min(4, len(sized)):], ",", 3)
	if len(parts) != 3 || attribute(parts[2], "r") == "" {
		return nil, errNotPostgres
	}
	header, first := parts[0]+","+parts[1]+",", parts[2]
	if header != bindingHeader {
		binding = ""
	}
	p, nonce := &clientProof{keys: keys}, attribute(first, "r")+rand.Text()
	reply := fmt.Sprintf("r=%s,s=%s,i=%d", nonce, encode([]byte(clientSalt)), clientIterations)
	if body, err = c.exchange(authentication(authSASLContinue, reply)); err != nil {
		return nil, err
	}
	final, proof, _ := strings.Cut(body, ",p=")
	if attribute(final, "r") != nonce || attribute(final, "c") != encode([]byte(header+binding)) {
		return nil, &database.Refusal{Reason: audit.InvalidInput, Message: "its SCRAM reply is for another exchange or another TLS connection"}
	}
	p.transcript, p.proof = first+","+reply+","+final, decode(proof)
	return p, nil
}

// exchange sends a request for authentication, and returns the client's answer.
func (c *client) exchange(request []byte) (string, error) {
	_, _ = c.Write(request)
	kind, body, err := readMessage(c)
	switch {
	case err != nil:
		return "", clientError(err)
	case kind == 'X':
		return "", errClientLeft
	case kind != typePassword:
		return "", errNotPostgres
	}
	return string(body), nil
}
