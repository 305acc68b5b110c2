package upstream

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const ok = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

// A calmSocket has nothing in the kernel, and counts what is written to it.
type calmSocket struct {
	net.Conn
	written *atomic.Int64
}

func (calmSocket) Quiet() bool   { return true }
func (calmSocket) Buffered() int { return 0 }

func (s calmSocket) Write(p []byte) (int, error) {
	s.written.Add(int64(len(p)))
	return s.Conn.Write(p)
}

// A batchedConn sends what was written in one piece, before it next reads.
type batchedConn struct {
	net.Conn
	held []byte
}

func (c *batchedConn) Write(p []byte) (int, error) {
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *batchedConn) Read(p []byte) (int, error) {
	_, _ = c.Conn.Write(c.held)
	c.held = nil
	return c.Conn.Read(p)
}

type fixture struct {
	*testing.T
	pool           *Pool
	url            string
	dials, written atomic.Int64
}

// newFixture has a TLS server that serves one connection at a time.
func newFixture(t *testing.T) *fixture {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			answer(tls.Server(&batchedConn{Conn: conn}, donor.TLS))
			conn.Close()
		}
	}()
	f := &fixture{T: t, url: "https://" + l.Addr().String()}
	transport, _ := donor.Client().Transport.(*http.Transport)
	f.pool = &Pool{Transport: &http.Transport{
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			f.dials.Add(1)
			conn, err := net.Dial(network, address)
			return calmSocket{conn, &f.written}, err
		},
		TLSClientConfig: transport.TLSClientConfig, TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConns: 8, MaxIdleConnsPerHost: 8, IdleConnTimeout: time.Hour,
	}}
	t.Cleanup(func() { l.Close(); f.pool.CloseIdleConnections() })
	return f
}

func answer(conn net.Conn) {
	for in := bufio.NewReader(conn); ; {
		r, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		_, _ = io.WriteString(conn, ok)
		if r.URL.Path == "/then-junk" {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\njunk")
		}
	}
}

func (f *fixture) ask(method string, paths ...string) {
	f.Helper()
	for _, path := range paths {
		r, _ := http.NewRequestWithContext(f.Context(), method, f.url+path, nil)
		resp, err := f.pool.RoundTrip(r)
		if err != nil {
			f.Fatalf("%s %s: %v", method, path, err)
		}
		got, err := io.ReadAll(resp.Body)
		if resp.Body.Close(); err != nil || string(got) != "ok" {
			f.Fatalf("%s %s: got %q, %v", method, path, got, err)
		}
	}
}

// warm leaves a connection in the pool, and none in its Transport.
func (f *fixture) warm() {
	f.ask(http.MethodGet, "/", "/", "/")
}

func TestWhatTLSHasReadAheadAnswersNoLaterRequest(t *testing.T) {
	f := newFixture(t)
	f.warm()
	before := f.dials.Load()
	f.ask(http.MethodGet, "/", "/", "/then-junk", "/", "/")
	if got := f.dials.Load() - before; got != 1 {
		t.Errorf("it took %d new connections, want 1", got)
	}
}

// An unclosable connection stands for the moment before a cancellation has closed it.
type unclosable struct{ net.Conn }

func (unclosable) Close() error { return nil }

func TestNoByteOfARequestThatWasTakenBackGoesOut(t *testing.T) {
	f := newFixture(t)
	f.warm()
	c, _ := f.pool.take(origin{"https", strings.TrimPrefix(f.url, "https://")})
	defer c.raw.Close()
	c.raw = unclosable{c.raw}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r, _ := http.NewRequestWithContext(ctx, http.MethodGet, f.url, nil)
	r.Header.Set("Cookie", strings.Repeat("x", 10_000))
	before := f.written.Load()
	if _, err := c.roundTrip(r, nil); !errors.Is(err, context.Canceled) || f.written.Load() != before { //nolint:bodyclose // there is none
		t.Errorf("%d bytes went out, %v", f.written.Load()-before, err)
	}
}

func TestAServerOfOneConnectionAtATimeIsNotKeptWaiting(t *testing.T) {
	f := newFixture(t)
	for range 5 {
		f.ask(http.MethodGet, "/", "/", "/", "/")
		f.ask(http.MethodPost, "/")
	}
	if got := f.dials.Load(); got > 4 {
		t.Errorf("it took %d connections", got)
	}
}

func TestASweepClosesOnlyWhatWasIdleSinceThePreviousOne(t *testing.T) {
	f := newFixture(t)
	f.warm()
	f.pool.sweep()
	f.ask(http.MethodGet, "/")
	if f.pool.sweep(); f.pool.count != 1 {
		t.Errorf("%d connections are left, want the one that was used between the sweeps", f.pool.count)
	}
	if f.pool.sweep(); f.pool.count != 0 {
		t.Errorf("%d connections are left, want none", f.pool.count)
	}
}
