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
	*net.TCPConn
	written *atomic.Int64
}

func (calmSocket) Quiet() bool   { return true }
func (calmSocket) Buffered() int { return 0 }

func (s calmSocket) Write(p []byte) (int, error) {
	s.written.Add(int64(len(p)))
	return s.TCPConn.Write(p)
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
	pool                     *Pool
	clientVersion            int
	url                      string
	dials, written, requests atomic.Int64
}

// newFixture has a TLS server that answers HTTP/1.1 itself. If serveHTTP2 is not nil, it offers HTTP/2 too.
func newFixture(t *testing.T, serveHTTP2 func(net.Conn)) *fixture {
	donor := httptest.NewUnstartedServer(nil)
	donor.EnableHTTP2 = serveHTTP2 != nil
	donor.StartTLS()
	donor.Close()
	donor.TLS.NextProtos = append(donor.TLS.NextProtos, "http/1.1")
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{T: t, clientVersion: 2, url: "https://" + l.Addr().String()}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				under := conn
				if serveHTTP2 == nil {
					under = &batchedConn{Conn: conn}
				}
				if secure := tls.Server(under, donor.TLS); secure.Handshake() == nil && secure.ConnectionState().NegotiatedProtocol == "h2" {
					serveHTTP2(secure)
				} else {
					f.answer(secure)
				}
			}()
		}
	}()
	transport, _ := donor.Client().Transport.(*http.Transport)
	f.pool = &Pool{TLS: transport.TLSClientConfig, Budget: new(Budget), Dial: func(_ context.Context, address string) (Socket, error) {
		f.dials.Add(1)
		conn, err := net.Dial("tcp", address)
		tcp, _ := conn.(*net.TCPConn)
		return calmSocket{tcp, &f.written}, err
	}}
	t.Cleanup(func() { l.Close(); f.pool.CloseIdleConnections() })
	return f
}

func (f *fixture) answer(conn net.Conn) {
	for in, served := bufio.NewReader(conn), 0; ; served++ {
		r, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		f.requests.Add(1)
		switch r.URL.Path {
		case "/only-first":
			if served > 0 {
				return
			}
			_, _ = io.WriteString(conn, ok)
		case "/then-junk":
			_, _ = io.WriteString(conn, ok)
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\njunk")
		case "/mended":
			_, _ = io.WriteString(conn, strings.Replace(ok, ": 2", ": 2, 2", 1))
		case "/mended-interim":
			_, _ = io.WriteString(conn, "HTTP/1.1 102Processing\r\n\r\n"+ok)
		case "/no-content":
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n"+r.URL.RawQuery+"\r\n\r\n")
		case "/brief":
			_, _ = io.WriteString(conn, strings.Replace(ok, "OK", "OK\r\nKeep-Alive: timeout=0, max=9", 1))
		default:
			_, _ = io.WriteString(conn, ok)
		}
	}
}

// send returns the body of the reply.
func (f *fixture) send(method, path string, body io.Reader) (string, error) {
	r, _ := http.NewRequestWithContext(f.Context(), method, f.url+path, body)
	r.ProtoMajor = f.clientVersion
	r.Header.Set("Idempotency-Key", "1") // with which http.Transport would repeat a POST
	resp, err := f.pool.RoundTrip(r)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	return string(got), err
}

func (f *fixture) get(paths ...string) {
	f.Helper()
	for _, path := range paths {
		if got, err := f.send(http.MethodGet, path, nil); err != nil || got != "ok" {
			f.Fatalf("%s: got %q, %v", path, got, err)
		}
	}
}

func (f *fixture) wantCause(err error, want string) {
	f.Helper()
	if err == nil {
		f.Fatal("it succeeded")
	} else if fault, _ := Explain(err); !strings.Contains(fault.Cause, want) {
		f.Errorf("the cause of %q is %q, want %q", err, fault.Cause, want)
	}
}

func TestAConnectionInDoubtAnswersNoLaterRequest(t *testing.T) {
	for path, want := range map[string]int64{"/": 1, "/then-junk": 2, "/mended": 2, "/mended-interim": 2, "/brief": 2} {
		f := newFixture(t, nil)
		if f.get("/", path, "/", "/"); f.dials.Load() != want {
			t.Errorf("%s: it took %d connections, want %d", path, f.dials.Load(), want)
		}
	}
}

// The body that such a reply announces may still come, and be taken for the next reply.
func TestNoContentWithALengthEndsItsConnection(t *testing.T) {
	for field, want := range map[string]int64{"Content-Length:0": 1, "Content-Length:40": 2, "Transfer-Encoding:chunked": 2} {
		f := newFixture(t, nil)
		if _, err := f.send(http.MethodGet, "/no-content?"+field, nil); err != nil {
			t.Fatal(err)
		}
		if f.get("/"); f.dials.Load() != want {
			t.Errorf("%s: it took %d connections, want %d", field, f.dials.Load(), want)
		}
	}
}

func TestARequestThatCannotBeWrittenDoesNotWaitForAReply(t *testing.T) {
	f := newFixture(t, nil)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, f.url, strings.NewReader("short"))
	r.ContentLength = 100
	_, err := f.pool.RoundTrip(r) //nolint:bodyclose // there is none
	f.wantCause(err, "upload broke off")
}

// Anyone on the path can break a handshake, and must not get a weaker one by that.
func TestAFailedHandshakeIsNotTriedAgain(t *testing.T) {
	f := newFixture(t, nil)
	dial := f.pool.Dial
	f.pool.Dial = func(ctx context.Context, address string) (Socket, error) {
		s, err := dial(ctx, address)
		if err == nil && f.dials.Load() == 1 {
			err = s.CloseWrite()
		}
		return s, err
	}
	_, err := f.send(http.MethodGet, "/", nil)
	f.wantCause(err, "during the TLS handshake")
}

func TestOnlyASafeRequestIsRepeatedAfterAHangUp(t *testing.T) {
	f := newFixture(t, nil)
	f.get("/", "/only-first")
	for _, body := range []io.Reader{nil, strings.NewReader("x")} {
		f.get("/")
		before := f.requests.Load()
		_, err := f.send(http.MethodPost, "/only-first", body)
		if f.wantCause(err, "without answering"); f.requests.Load() != before+1 {
			t.Errorf("the POST arrived %d times", f.requests.Load()-before)
		}
	}
}

func TestNoByteOfARequestThatWasTakenBackGoesOut(t *testing.T) {
	for _, serve := range []func(net.Conn){nil, script(nil)} {
		f := newFixture(t, serve)
		ctx, cancel := context.WithCancel(t.Context())
		ctx = WithGotConn(ctx, func(net.Conn) { cancel() })
		r, _ := http.NewRequestWithContext(ctx, http.MethodGet, f.url, nil)
		r.Header.Set("Cookie", strings.Repeat("x", 100_000))
		if _, err := f.pool.RoundTrip(r); !errors.Is(err, context.Canceled) || f.written.Load() > 10_000 { //nolint:bodyclose // there is none
			t.Errorf("%d bytes went out, %v", f.written.Load(), err)
		}
	}
}

func TestASweepClosesOnlyWhatWasIdleSinceThePreviousOne(t *testing.T) {
	f := newFixture(t, nil)
	f.get("/")
	f.pool.sweep()
	f.get("/")
	if f.pool.sweep(); f.pool.count != 1 {
		t.Errorf("%d connections are left, want the one that was used between the sweeps", f.pool.count)
	}
	if f.pool.sweep(); f.pool.count != 0 || len(f.pool.servers) != 0 {
		t.Errorf("%d connections and %d servers are left, want none", f.pool.count, len(f.pool.servers))
	}
}

func TestAnEndlessHeaderIsRefused(t *testing.T) {
	for _, start := range []string{"HTTP/1.1 200 OK\r\nA: ", "HTTP/1.1 200OK\r\nA: "} {
		text := io.MultiReader(strings.NewReader(start), strings.NewReader(strings.Repeat("b", 2*maxHeader)))
		if _, err := newReplyReader(text).readReply(nil); !errors.Is(err, errLongHeader) { //nolint:bodyclose // there is none
			t.Errorf("%q: %.100v", start, err)
		}
	}
}

// FuzzReply checks that no reply gets through with a field that could hide its body from the scrubber.
func FuzzReply(f *testing.F) {
	f.Add(ok)
	f.Add("\r\nHTTP/1.0 200OK\r\nContent-Encoding : gzip\r\n a\r\nTransfer-Encoding: chunked, chunked\r\n\r\n0\r\n\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		resp, err := newReplyReader(strings.NewReader(text)).readReply(nil)
		if err != nil {
			if _, known := Explain(err); !known {
				t.Errorf("%v has no cause", err)
			}
			return
		}
		defer resp.Body.Close()
		for name := range resp.Header {
			if name == "Transfer-Encoding" || strings.ContainsAny(name, " \t") {
				t.Errorf("it has the field %q", name)
			}
		}
	})
}
