package dnsfilter

import (
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/netconn"
)

const (
	maxStreams = 256
	// writeTimeout is how long a client may leave its answers unread.
	writeTimeout = 10 * time.Second
)

// A streamListener closes and logs the connections that would exceed maxStreams or use up the descriptors.
type streamListener struct {
	net.Listener
	filter *Filter
}

func (l streamListener) Accept() (net.Conn, error) {
	for {
		conn, err := netconn.Accept(l.Listener, nil)
		switch {
		case err != nil:
			return nil, err
		case !connlimit.AllowsConn(conn):
			l.refuse(conn, connlimit.Advice)
		case !l.filter.streams.Take(maxStreams):
			l.refuse(conn, fmt.Sprintf("postern has %d connections for DNS open, which is the most; close some", maxStreams))
		default:
			return &stream{conn, sync.OnceFunc(l.filter.streams.Give)}, nil
		}
	}
}

func (l streamListener) refuse(conn net.Conn, message string) {
	defer conn.Close()
	e := audit.Event{Kind: audit.DNS, Decision: audit.Deny, Reason: audit.TooMany, Message: message}
	defer explain.RecoverPanic(l.filter.Record, e)
	_, _ = l.filter.Record(e) // it is refused either way
}

type stream struct {
	net.Conn
	release func()
}

// Write closes the connection after an error, because the DNS server would keep reading from it.
func (s *stream) Write(p []byte) (int, error) {
	_ = s.SetWriteDeadline(time.Now().Add(writeTimeout))
	n, err := s.Conn.Write(p)
	if err != nil {
		s.Conn.Close()
	}
	return n, err
}

func (s *stream) Close() error {
	s.release()
	return s.Conn.Close()
}
