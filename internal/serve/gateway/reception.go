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
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/policy"
)

const (
	// greetingTimeout and maxGreeting bound what somebody who is not known yet can take.
	greetingTimeout = 10 * time.Second
	maxGreeting     = 64 << 10
)

// An arrival is a connection whose client is not known yet.
type arrival struct {
	socket  net.Conn
	conn    net.Conn // socket, or the TLS on it
	pending []byte
	event   audit.Event // what is known of it
}

// receive owns a connection until a proxy does. It closes it if seated ends before then.
func (g *Gateway) receive(seated context.Context, socket net.Conn) {
	a := &arrival{socket: socket, conn: socket, event: audit.Event{Kind: audit.Connect, Door: audit.SocketDoor}}
	defer func() {
		if v := recover(); v != nil {
			explain.RecordPanic(v, g.strangers.take, a.event)
			socket.Close()
		}
	}()
	stop := context.AfterFunc(seated, func() { socket.Close() })
	defer stop()
	var shown proof
	var err error
	if local, ok := socket.(*net.UnixConn); ok {
		shown.uid, err = peerOf(local)
	} else {
		shown, err = g.greet(a)
	}
	if errors.Is(err, io.EOF) && seated.Err() == nil || g.alive.Err() != nil {
		socket.Close() // a load balancer's probe
		return
	}
	for shown.at = time.Now(); err == nil; {
		r := g.roster.Load()
		var id identity
		if id, err = r.identify(seated, shown); err == nil && g.admit(a, id, r) {
			return
		}
	}
	if seated.Err() != nil {
		a.conn, err = nil, errors.New("it had not said who it is, and too many others were waiting to")
	}
	a.turnAway(&g.strangers, http.StatusProxyAuthRequired, audit.Unidentified, err)
}

func peerOf(conn *net.UnixConn) (uid *uint32, err error) {
	peer, known := platform.PeerOf(conn)
	if !known {
		return nil, errors.New("the socket's peer can't be told")
	} else if peer.UID < 0 {
		return nil, errors.New("users have no uid on this system; connect to the TLS port, with a token or a certificate")
	}
	return new(uint32(peer.UID)), nil
}

// greet shakes hands, and looks at the first request without using it up.
func (g *Gateway) greet(a *arrival) (proof, error) {
	a.event.Door, a.event.Address = audit.GatewayDoor, a.socket.RemoteAddr().String()
	_ = a.socket.SetDeadline(time.Now().Add(greetingTimeout))
	secure := tls.Server(a.socket, g.tls)
	if err := secure.Handshake(); err != nil {
		if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
			return proof{}, errors.New("this port speaks TLS, so the proxy's URL must begin with https://")
		} else if errors.Is(err, io.EOF) || errors.Is(err, platform.ECONNRESET) {
			return proof{}, io.EOF
		}
		a.conn = nil
		return proof{}, fmt.Errorf("TLS with the gateway failed (%.100w); the client must trust the issuer of the gateway's own certificate", err)
	}
	a.conn = secure
	var seen bytes.Buffer
	r, err := http.ReadRequest(bufio.NewReader(io.TeeReader(io.LimitReader(secure, maxGreeting), &seen)))
	if seen.Len() == 0 {
		return proof{}, io.EOF
	} else if err != nil {
		// The parser's error would quote the header.
		return proof{}, fmt.Errorf("it did not begin with an HTTP/1 request whose header is under %d KiB", maxGreeting>>10)
	}
	a.pending = seen.Bytes()
	port := uint16(80)
	if r.URL.Scheme == "https" {
		port = 443
	}
	if target, err := policy.ParseTarget(r.Host, port); err == nil {
		a.event.Host, a.event.Port = target.Host.String(), target.Port
	}
	token, err := tokenIn(r.Header)
	return proof{chain: secure.ConnectionState().PeerCertificates, token: token}, err
}

// tokenIn returns a bearer token, or Basic's password, or "" if there is no Proxy-Authorization.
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

// turnAway logs a refusal, tells the client of it, and closes the connection.
func (a *arrival) turnAway(log *throttle, status int, reason audit.Reason, why error) {
	defer a.socket.Close()
	e := a.event
	e.Decision, e.Reason, e.Message = audit.Deny, reason, why.Error()
	logged := e
	if s, ok := errors.AsType[stranger](why); ok && s.detail != "" {
		logged.Message += ": " + s.detail
	}
	if log.add(logged); a.conn == nil {
		return
	}
	header := http.Header{"Connection": {"close"}}
	if status == http.StatusProxyAuthRequired {
		header.Set("Proxy-Authenticate", clientconn.Challenge)
	}
	body := "postern: " + explain.Line(&e) + "\n"
	clientconn.Describe(header, "http_request_denied", e.Message, body)
	clientconn.SayLast(a.conn, status, &e, header, body)
}
