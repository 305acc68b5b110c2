package upstream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/net/http2"
)

// A verdict is called for each frame of a request, with how much of its body has arrived. It may decline the request,
// and then reports true.
type verdict func(f *http2.Framer, stream uint32, received int, ended bool) (declined bool)

// script returns an HTTP/2 server that answers each request with the digest of its body, unless decline, which may be
// nil, stops it.
func script(decline verdict) func(net.Conn) {
	return func(conn net.Conn) {
		const window = 1 << 30
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		f := http2.NewFramer(conn, conn)
		_ = f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: window})
		_ = f.WriteWindowUpdate(0, window)
		bodies := map[uint32]*bytes.Buffer{}
		for frame, err := f.ReadFrame(); err == nil; frame, err = f.ReadFrame() {
			id := frame.Header().StreamID
			if data, ok := frame.(*http2.DataFrame); ok && bodies[id] != nil {
				bodies[id].Write(data.Data())
			} else if _, ok := frame.(*http2.HeadersFrame); ok {
				bodies[id] = new(bytes.Buffer)
			} else {
				continue
			}
			if ended := frame.Header().Flags.Has(http2.FlagDataEndStream); decline != nil && decline(f, id, bodies[id].Len(), ended) {
				delete(bodies, id)
			} else if ended {
				const status200 = 0x88
				_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte{status200}, EndHeaders: true})
				_ = f.WriteData(id, true, []byte(digest(bodies[id].Bytes())))
			}
		}
	}
}

func digest(b []byte) string { return fmt.Sprintf("%x", sha256.Sum256(b)) }

func goAway(f *http2.Framer, stream uint32) {
	_ = f.WriteGoAway(max(stream, 2)-2, http2.ErrCodeNo, nil)
}

func reset(code http2.ErrCode) func(*http2.Framer, uint32) {
	return func(f *http2.Framer, stream uint32) { _ = f.WriteRSTStream(stream, code) }
}

// declining does so to the first few requests, once so much of each has arrived.
func declining(times int64, after int, how func(*http2.Framer, uint32)) (func(net.Conn), *atomic.Int64) {
	var seen atomic.Int64
	return script(func(f *http2.Framer, stream uint32, received int, _ bool) bool {
		if received < after || seen.Add(1) > times {
			return false
		}
		how(f, stream)
		return true
	}), &seen
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func TestADeclinedRequestIsSentAgainWhole(t *testing.T) {
	for name, how := range map[string]func(*http2.Framer, uint32){"GOAWAY": goAway, "REFUSED_STREAM": reset(http2.ErrCodeRefusedStream)} {
		for _, c := range []struct {
			times       int64
			size, after int
		}{{1, 0, 0}, {5, 1, 1}, {2, 16 << 10, 16 << 10}, {2, 300_000, 0}, {2, 300_000, 100_000}, {1, maxKept, maxKept}} {
			serve, _ := declining(c.times, c.after, how)
			f, body := newFixture(t, serve), random(c.size)
			if got, err := f.send(http.MethodPost, "/", bytes.NewReader(body)); err != nil || got != digest(body) {
				t.Errorf("%s, %+v: got %q, %v", name, c, got, err)
			}
			if used := f.pool.Budget.used.Load(); used != 0 {
				t.Errorf("%s, %+v: %d bytes are still kept", name, c, used)
			}
		}
	}
}

func TestARequestThatMayHaveBeenProcessedIsNotSentAgain(t *testing.T) {
	for cause, how := range map[string]func(*http2.Framer, uint32){
		"with PROTOCOL_ERROR": reset(http2.ErrCodeProtocol), "with INTERNAL_ERROR": reset(http2.ErrCodeInternal), "with CANCEL": reset(http2.ErrCodeCancel),
		"not valid HTTP/2": func(f *http2.Framer, _ uint32) { _ = f.WriteRawFrame(http2.FramePing, 0, 0, nil) },
	} {
		for _, body := range []string{"", "x"} {
			serve, seen := declining(1, len(body), how)
			f := newFixture(t, serve)
			_, err := f.send(http.MethodPost, "/", strings.NewReader(body))
			if f.wantCause(err, cause); seen.Load() != 1 {
				t.Errorf("%s: it arrived %d times", cause, seen.Load())
			}
		}
	}
}

func TestAGoAwayThatCoversARequestDoesNotRepeatIt(t *testing.T) {
	f := newFixture(t, func(conn net.Conn) {
		script(func(f *http2.Framer, stream uint32, _ int, ended bool) bool {
			if ended {
				_ = f.WriteGoAway(stream, http2.ErrCodeNo, []byte("made-up secret"))
				_ = conn.(*tls.Conn).CloseWrite()
			}
			return ended
		})(conn)
	})
	_, err := f.send(http.MethodPost, "/", strings.NewReader("x"))
	if f.wantCause(err, "may have processed"); f.dials.Load() != 1 {
		t.Errorf("it took %d connections", f.dials.Load())
	}
}

func TestTriesAndMemoryAreBounded(t *testing.T) {
	serve, seen := declining(1000, 0, reset(http2.ErrCodeRefusedStream))
	f := newFixture(t, serve)
	_, err := f.send(http.MethodPost, "/", strings.NewReader("x"))
	if f.wantCause(err, "again and again"); seen.Load() != maxTries {
		t.Errorf("it was tried %d times", seen.Load())
	}

	for _, c := range []struct {
		body   io.Reader
		others int64
	}{
		{io.MultiReader(bytes.NewReader(make([]byte, 2*keptStart))), 0}, // its length is not known
		{bytes.NewReader(make([]byte, 2*keptStart)), budgetSize - keptStart},
	} {
		serve, _ = declining(1, 2*keptStart, goAway)
		f = newFixture(t, serve)
		f.pool.Budget.used.Store(c.others)
		_, err = f.send(http.MethodPost, "/", c.body)
		if f.wantCause(err, "no room to keep the body"); f.pool.Budget.used.Load() != c.others {
			t.Errorf("%d bytes are still kept", f.pool.Budget.used.Load()-c.others)
		}
	}
}

// The client sends its second part only when the server has had the first one twice.
func TestAStreamIsSentAgainWhileItsClientIsSilent(t *testing.T) {
	body, client := io.Pipe()
	var tries atomic.Int64
	f := newFixture(t, script(func(f *http2.Framer, stream uint32, received int, _ bool) bool {
		if received != len("first") {
			return false
		} else if tries.Add(1) == 1 {
			goAway(f, stream)
			return true
		}
		_, _ = io.WriteString(client, ", second")
		client.Close()
		return false
	}))
	go func() { _, _ = io.WriteString(client, "first") }()
	if got, err := f.send(http.MethodPost, "/", body); err != nil || got != digest([]byte("first, second")) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAServerOfOneRequestForEachConnectionAnswersAll(t *testing.T) {
	f := newFixture(t, script(func(f *http2.Framer, stream uint32, _ int, _ bool) bool {
		_ = f.WriteGoAway(1, http2.ErrCodeNo, nil)
		return stream > 1
	}))
	var clients sync.WaitGroup
	for i := range 40 {
		clients.Go(func() {
			for body := range strings.SplitSeq(fmt.Sprintf("a%d b%[1]d c%[1]d", i), " ") {
				if got, err := f.send(http.MethodPost, "/", strings.NewReader(body)); err != nil || got != digest([]byte(body)) {
					t.Errorf("got %q, %v", got, err)
				}
			}
		})
	}
	clients.Wait()
}

func TestAFailedDialLeavesTheOpenConnectionsInUse(t *testing.T) {
	f := newFixture(t, script(nil))
	if _, err := f.send(http.MethodGet, "/", nil); err != nil {
		t.Fatal(err)
	}
	f.pool.Dial = func(context.Context, string) (Socket, error) { return nil, syscall.ECONNREFUSED }
	r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, f.url, nil)
	if _, _, err := f.pool.connect(r, origin{scheme: "https", address: r.URL.Host}, true); err == nil {
		t.Fatal("the dial succeeded")
	}
	if _, err := f.send(http.MethodGet, "/", nil); err != nil {
		t.Error(err)
	}
}

// This holds the text of net/http's errors for a connection that has ended before its first request, or after it.
func TestARequestOnAClosedConnectionCountsAsUnprocessed(t *testing.T) {
	for earlier := range 2 {
		f := newFixture(t, script(nil))
		for range earlier {
			_, _ = f.send(http.MethodGet, "/", nil)
		}
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, f.url, nil)
		c, _, err := f.pool.connect(r, origin{scheme: "https", address: r.URL.Host}, false)
		if err != nil {
			t.Fatal(err)
		}
		c.(*http2Conn).client.Close()
		if _, err := c.roundTrip(r); err == nil || !isUnprocessed(err) { //nolint:bodyclose // there is none
			t.Errorf("after %d requests: %v", earlier, err)
		}
	}
}

func TestAServerMayAskForHTTP1(t *testing.T) {
	serve, seen := declining(1000, 1, reset(http2.ErrCodeHTTP11Required))
	f := newFixture(t, serve)
	for range 2 {
		if got, err := f.send(http.MethodPost, "/", strings.NewReader("x")); err != nil || got != "ok" || seen.Load() != 1 {
			t.Errorf("got %q, %v, after %d requests over HTTP/2", got, err, seen.Load())
		}
	}
}

func TestAClientOfHTTP1DoesNotSufferFromFaultyHTTP2(t *testing.T) {
	serve, seen := declining(1000, 0, reset(http2.ErrCodeProtocol))
	f := newFixture(t, serve)
	f.clientVersion = 1
	f.get("/", "/")
	f.clientVersion = 2 // which may need HTTP/2, as gRPC does
	_, err := f.send(http.MethodGet, "/", nil)
	if f.wantCause(err, "PROTOCOL_ERROR"); seen.Load() != 2 {
		t.Errorf("%d requests went over HTTP/2, want the first and the last", seen.Load())
	}
}
