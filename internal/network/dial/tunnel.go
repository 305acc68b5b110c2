package dial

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
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/proxy"

	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/policy"
)

const maxAnswerSize = 64 << 10

// A ProxyError is a failure at the corporate proxy. It contains no text from that proxy,
// which might quote the password.
type ProxyError struct {
	Proxy, Problem string
}

func (e *ProxyError) Error() string { return "the upstream proxy " + e.Proxy + " " + e.Problem }

func statusError(via *url.URL, status int) *ProxyError {
	problem := fmt.Sprintf("answered %d", status)
	switch status {
	case http.StatusProxyAuthRequired:
		problem += ": it wants another user or password, by Basic authentication"
	case http.StatusForbidden:
		problem += "; if this host needs no proxy, add it to no_proxy in the policy's upstream block"
	}
	return &ProxyError{via.Host, problem}
}

// connect opens a connection to the corporate proxy itself. The user chose its address, so
// the address guard does not apply.
func (u *Upstream) connect(ctx context.Context, via *url.URL) (net.Conn, error) {
	config, err := u.proxyTLS(ctx, via)
	if err != nil {
		return nil, err
	}
	conn, err := u.dial(ctx, via.Host)
	if err == nil && config != nil {
		config.ServerName = via.Hostname()
		secure := tls.Client(conn, config)
		if conn, err = secure, secure.HandshakeContext(ctx); err != nil {
			secure.Close()
		}
	}
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		return nil, &ProxyError{via.Host, "can't be reached: " + err.Error()}
	}
	return conn, err
}

func (u *Upstream) dial(ctx context.Context, address string) (net.Conn, error) {
	t, err := policy.ParseTarget(address, 0)
	if err != nil || len(u.servers) == 0 {
		return connlimit.Dialer().DialContext(ctx, "tcp", address)
	}
	addrs, err := resolve(ctx, t.Host, u.servers, new(lookupStats))
	if err != nil {
		return nil, err
	}
	var ports []netip.AddrPort
	for _, addr := range addrs {
		ports = append(ports, netip.AddrPortFrom(addr.Unmap(), t.Port))
	}
	return race(ctx, ports, nil)
}

// tunnel asks the corporate proxy to connect to t. It returns the connection without a
// buffering wrapper, so that it can be spliced.
func (u *Upstream) tunnel(ctx context.Context, via *url.URL, t policy.Target) (net.Conn, error) {
	login, err := u.login(ctx, via)
	if err != nil {
		return nil, err
	}
	conn, err := u.connect(ctx, via)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	if isSOCKS(via) {
		err = handshakeSOCKS(conn, via, login, t)
	} else {
		err = u.handshakeHTTP(conn, via, login, t)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func isSOCKS(via *url.URL) bool { return strings.HasPrefix(via.Scheme, "socks") }

func (u *Upstream) handshakeHTTP(conn net.Conn, via *url.URL, login *url.Userinfo, t policy.Target) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", t)
	if login != nil {
		request += "Proxy-Authorization: Basic " + basicToken(login) + "\r\n"
	}
	_, err := io.WriteString(conn, request+"\r\n")
	// Read one byte at a time, because the server's own data may follow the proxy's reply directly.
	var answer []byte
	for b := make([]byte, 1); err == nil && len(answer) < maxAnswerSize && !endsHeader(answer); answer = append(answer, b[0]) {
		_, err = io.ReadFull(conn, b)
	}
	resp, parseErr := http.ReadResponse(bufio.NewReader(bytes.NewReader(answer)), &http.Request{Method: http.MethodConnect})
	if err != nil || parseErr != nil {
		return &ProxyError{via.Host, "broke off, or does not speak HTTP"}
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return u.failure(via, login, resp)
	}
	return nil
}

func basicToken(login *url.Userinfo) string {
	password, _ := login.Password()
	return base64.StdEncoding.EncodeToString([]byte(login.Username() + ":" + password))
}

func endsHeader(b []byte) bool {
	return bytes.HasSuffix(b, []byte("\n\r\n")) || bytes.HasSuffix(b, []byte("\n\n"))
}

// existingConn gives x/net's SOCKS client a connection that is already open.
type existingConn struct{ conn net.Conn }

func (d existingConn) Dial(string, string) (net.Conn, error) { return d.conn, nil }

func handshakeSOCKS(conn net.Conn, via *url.URL, login *url.Userinfo, t policy.Target) error {
	client, err := proxy.FromURL(&url.URL{Scheme: "socks5", Host: via.Host, User: login}, existingConn{conn})
	if err == nil {
		_, err = client.Dial("tcp", t.String())
	}
	if e, ok := errors.AsType[*net.OpError](err); ok {
		return &ProxyError{via.Host, "did not connect: " + e.Err.Error()}
	}
	return err
}
