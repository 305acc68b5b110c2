// Package sniff identifies a client's protocol and TLS server name from its first bytes, without consuming
// them.
package sniff

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// maxPending is more than the largest ClientHello that crypto/tls accepts.
const maxPending = 128 << 10

// A Conn is a connection whose first bytes can be examined and then still be read.
type Conn struct {
	net.Conn
	// Pending has been read from Conn, and is what Read returns first.
	Pending []byte
	// Received and Sent count the bytes that have passed through Read and Write. TimedOut is set when a Read
	// times out.
	Received, Sent atomic.Int64
	TimedOut       atomic.Bool

	reading sync.Mutex
}

func (c *Conn) Read(p []byte) (n int, err error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if len(c.Pending) > 0 {
		n = copy(p, c.Pending)
		if c.Pending = c.Pending[n:]; len(c.Pending) == 0 {
			c.Pending = nil
		}
	} else if n, err = c.Conn.Read(p); err != nil && errors.Is(err, os.ErrDeadlineExceeded) {
		c.TimedOut.Store(true)
	}
	c.Received.Add(int64(n))
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	c.Sent.Add(int64(len(p)))
	return c.Conn.Write(p)
}

// ReadAhead reads into Pending until that has about most bytes, or until nothing has come for pause and
// waiting reports false. If the stream ends, it returns that error. It does nothing during a Read, which will
// see the end by itself.
func (c *Conn) ReadAhead(most int, pause time.Duration, waiting func() bool) error {
	if !c.reading.TryLock() {
		return nil
	}
	defer c.reading.Unlock()
	defer func() { _ = c.SetReadDeadline(time.Time{}) }()
	for len(c.Pending) < most {
		_ = c.SetReadDeadline(time.Now().Add(pause))
		c.Pending = slices.Grow(c.Pending, 64<<10)
		n, err := c.Conn.Read(c.Pending[len(c.Pending):cap(c.Pending)])
		c.Pending = c.Pending[:len(c.Pending)+n]
		if silent := errors.Is(err, os.ErrDeadlineExceeded); silent && !waiting() {
			break
		} else if err != nil && !silent {
			return err
		}
	}
	return nil
}

// CloseWrite half-closes the connection.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// Wait blocks until Pending has at least one byte.
func (c *Conn) Wait() error {
	if len(c.Pending) > 0 {
		return nil
	}
	return c.more()
}

func (c *Conn) more() error {
	if len(c.Pending) >= maxPending {
		return errors.New("the first message is too long")
	}
	c.Pending = slices.Grow(c.Pending, 2048)
	n, err := c.Conn.Read(c.Pending[len(c.Pending):cap(c.Pending)])
	if c.Pending = c.Pending[:len(c.Pending)+n]; n > 0 {
		return nil
	}
	return err
}

// A Protocol is what a connection begins with.
type Protocol int

// These are the protocols that sniffing tells apart. The last two mean that too few bytes have arrived.
const (
	Other Protocol = iota
	TLS
	HTTP       // version 1
	HTTP2      // with no TLS
	Incomplete // it looks like the start of TLS or HTTP
	Unclear    // it could still be anything
)

// Protocol reads until it can tell the protocol, or until reading fails.
func (c *Conn) Protocol() Protocol {
	for {
		if p := classify(c.Pending); p < Incomplete || c.more() != nil {
			return p
		}
	}
}

// ProtocolSoFar is like Protocol, but reads nothing more.
func (c *Conn) ProtocolSoFar() Protocol { return classify(c.Pending) }

func classify(b []byte) Protocol {
	const version, preface = "HTTP/1.", "PRI * HTTP/2.0"
	switch {
	case string(b) == "\x16":
		return Incomplete
	case bytes.HasPrefix(b, []byte("\x16\x03")):
		return TLS
	case bytes.HasPrefix(b, []byte(preface)):
		return HTTP2
	case strings.HasPrefix(preface, string(b[:min(len(b), len(preface))])):
		return Unclear
	}
	// Servers skip empty lines before a request.
	method, rest, ended := bytes.Cut(bytes.TrimLeft(b, "\r\n"), []byte(" "))
	if ended && len(method) == 0 || len(method) > 32 || bytes.ContainsFunc(method, func(r rune) bool {
		return (r < 'A' || r > 'Z') && (r < 'a' || r > 'z') && r != '-' && r != '_'
	}) {
		return Other
	}
	target, tail, _ := bytes.Cut(rest, []byte(" "))
	n := min(len(tail), len(version))
	switch {
	case bytes.ContainsFunc(target, func(r rune) bool { return r < ' ' }) || string(tail[:n]) != version[:n]:
		return Other
	case n == len(version):
		return HTTP
	case bytes.HasPrefix(target, []byte("/")):
		return Incomplete
	}
	return Unclear
}

// ServerName reads a whole ClientHello and returns the name in it, if any.
func (c *Conn) ServerName() (string, error) {
	var hello *tls.ClientHelloInfo
	err := tls.Server(&replay{Conn: c}, &tls.Config{
		GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = h
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
	if hello == nil {
		return "", err
	}
	return hello.ServerName, nil
}

// A replay lets crypto/tls parse the pending bytes without consuming them, and discards what it writes.
type replay struct {
	*Conn
	offset int
}

func (r *replay) Read(p []byte) (int, error) {
	if r.offset == len(r.Pending) {
		if err := r.more(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.Pending[r.offset:])
	r.offset += n
	return n, nil
}

func (*replay) Write(p []byte) (int, error) { return len(p), nil }
