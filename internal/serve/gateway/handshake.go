package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/logs/throttle"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/policy"
)

const (
	// These cap the time and the memory that a client can take before it is authenticated.
	handshakeTimeout = 10 * time.Second
	maxHandshake     = 64 << 10
)

// A newConn is a connection whose client has not been identified yet.
type newConn struct {
	socket  net.Conn
	conn    net.Conn // socket, or the TLS on top of it; nil if nothing can be said to the client
	pending []byte
	event   audit.Event // what is known of it so far
}

// authenticate identifies a connection's client and hands the connection to that client's proxy, or refuses
// it. If waiting ends first, the connection is closed.
func (g *Gateway) authenticate(waiting context.Context, socket net.Conn) {
	n := &newConn{socket: socket, conn: socket, event: audit.Event{Kind: audit.Connect, Door: audit.SocketDoor}}
	defer func() {
		if v := recover(); v != nil {
			explain.RecordPanic(v, g.unidentified.Write, n.event)
			socket.Close()
		}
	}()
	stop := context.AfterFunc(waiting, func() { socket.Close() })
	defer stop()
	var shown proof
	var err error
	if local, ok := socket.(*net.UnixConn); ok {
		shown.uid, err = peerUID(local)
	} else {
		shown, err = g.handshake(n)
	}
	if errors.Is(err, io.EOF) && waiting.Err() == nil || g.alive.Err() != nil {
		socket.Close() // a client that sent nothing, such as a load balancer's probe, is not logged
		return
	}
	for shown.at = time.Now(); err == nil; {
		r := g.registry.Load()
		var id identity
		if id, err = r.identify(waiting, shown); err == nil && g.admit(n, id, r) {
			return
		}
	}
	if waiting.Err() != nil {
		n.conn, err = nil, errors.New("it had not said who it is, and too many others were waiting to")
	}
	n.reject(g.unidentified, http.StatusProxyAuthRequired, audit.Unidentified, err)
}

func peerUID(conn *net.UnixConn) (uid *uint32, err error) {
	peer, known := platform.PeerOf(conn)
	if !known {
		return nil, errors.New("the socket's peer can't be told")
	} else if peer.UID < 0 {
		return nil, errors.New("users have no uid on this system; connect to the TLS port, with a token or a certificate")
	}
	return new(uint32(peer.UID)), nil
}

// handshake does the TLS handshake and returns what the client has shown. It reads the first request's header
// for a token, and keeps those bytes for the proxy.
func (g *Gateway) handshake(n *newConn) (proof, error) {
	n.event.Door, n.event.Address = audit.GatewayDoor, n.socket.RemoteAddr().String()
	_ = n.socket.SetDeadline(time.Now().Add(handshakeTimeout))
	secure := tls.Server(n.socket, g.tls)
	if err := secure.Handshake(); err != nil {
		if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
			return proof{}, errors.New("this port speaks TLS, so the proxy's URL must begin with https://")
		} else if errors.Is(err, io.EOF) || errors.Is(err, platform.ECONNRESET) {
			return proof{}, io.EOF
		}
		n.conn = nil
		return proof{}, fmt.Errorf("TLS with the gateway failed (%.100w); the client must trust the issuer of the gateway's own certificate", err)
	}
	n.conn = secure
	var seen bytes.Buffer
	r, err := http.ReadRequest(bufio.NewReader(io.TeeReader(io.LimitReader(secure, maxHandshake), &seen)))
	if seen.Len() == 0 {
		return proof{}, io.EOF
	} else if err != nil {
		// The parser's error is dropped, because it could quote a token.
		return proof{}, fmt.Errorf("it did not begin with an HTTP/1 request whose header is under %d KiB", maxHandshake>>10)
	}
	n.pending = seen.Bytes()
	port := uint16(80)
	if r.URL.Scheme == "https" {
		port = 443
	}
	if target, err := policy.ParseTarget(r.Host, port); err == nil {
		n.event.Host, n.event.Port = target.Host.String(), target.Port
	}
	token, err := tokenIn(r.Header)
	return proof{chain: secure.ConnectionState().PeerCertificates, token: token}, err
}

// tokenIn returns the bearer token or the Basic password in Proxy-Authorization, or "" if there is no such
// header.
func tokenIn(h http.Header) (string, error) {
	values := h["Proxy-Authorization"]
	if values == nil {
		return "", nil
	}
	scheme, token, _ := strings.Cut(values[0], " ")
	if token = strings.TrimSpace(token); strings.EqualFold(scheme, "Basic") {
		login, _ := base64.StdEncoding.DecodeString(token)
		_, token, _ = strings.Cut(string(login), ":")
	} else if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	if token = strings.TrimSpace(token); token == "" || len(values) > 1 {
		return "", errors.New("Proxy-Authorization must come once, as Bearer TOKEN or as Basic with the token for a password")
	}
	return token, nil
}

// reject logs a refusal, tells the client why, and closes the connection.
func (n *newConn) reject(log *throttle.Log, status int, reason audit.Reason, why error) {
	defer n.socket.Close()
	e := n.event
	e.Decision, e.Reason, e.Message = audit.Deny, reason, why.Error()
	logged := e
	if s, ok := errors.AsType[authError](why); ok && s.detail != "" {
		logged.Message += ": " + s.detail
	}
	_, _ = log.Write(logged) // the client is refused either way
	if n.conn == nil {
		return
	}
	header := http.Header{"Connection": {"close"}}
	if status == http.StatusProxyAuthRequired {
		header.Set("Proxy-Authenticate", clientconn.Challenge)
	}
	body := "postern: " + explain.Line(&e) + "\n"
	clientconn.Describe(header, "http_request_denied", e.Message, body)
	clientconn.WriteFinalReply(n.conn, status, &e, header, body)
}
