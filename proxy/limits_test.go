package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/policy"
)

// A memoryProxy is a proxy whose listener is in memory, so that it needs no descriptors and works with a fake clock.
type memoryProxy struct {
	*testing.T
	*Proxy
	conns  chan net.Conn
	closed context.Context
	shut   context.CancelFunc

	mu     sync.Mutex
	events []audit.Event
}

func newMemoryProxy(t *testing.T, text string, adjust func(*Config)) *memoryProxy {
	path := filepath.Join(t.TempDir(), "policy.hcl")
	writeErr := os.WriteFile(path, []byte(text), 0o600)
	pol, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: path}}})
	if err := errors.Join(writeErr, err); err != nil {
		t.Fatal(err)
	}
	r := &memoryProxy{T: t, conns: make(chan net.Conn)}
	r.closed, r.shut = context.WithCancel(context.Background())
	c := Config{Policy: func() *policy.Policy { return pol }, Record: func(e audit.Event) (uint64, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
		return uint64(len(r.events)), nil
	}}
	c.API = http.HandlerFunc(func(_ http.ResponseWriter, in *http.Request) {
		if in.URL.Path == "/wait" {
			<-in.Context().Done()
		}
	})
	if adjust != nil {
		adjust(&c)
	}
	if r.Proxy, err = New(c); err != nil {
		t.Fatal(err)
	}
	go func() { _ = r.Serve(memoryListener{r}) }()
	t.Cleanup(func() { r.kill(); r.Close() })
	return r
}

type memoryListener struct{ *memoryProxy }

func (d memoryListener) Close() error { d.shut(); return nil }
func (memoryListener) Addr() net.Addr { return &net.TCPAddr{} }
func (d memoryListener) Accept() (net.Conn, error) {
	select {
	case c := <-d.conns:
		return c, nil
	case <-d.closed.Done():
		return nil, net.ErrClosed
	}
}

// send opens a connection and begins to write text.
func (r *memoryProxy) send(text string) net.Conn {
	client, server := net.Pipe()
	r.Cleanup(func() { client.Close() })
	if r.conns <- server; text != "" {
		go func() { _, _ = io.WriteString(client, text) }()
	}
	return client
}

func get(url string) string { return "GET " + url + " HTTP/1.1\r\nHost: x\r\n\r\n" }

const apiURL = "http://" + clientconn.APIHost

// status is the status line, or empty if none comes.
func status(conn net.Conn) string {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // closing it would wait for the body
	if err != nil {
		return ""
	}
	return resp.Status
}

func (r *memoryProxy) wantStatus(conn net.Conn, want string) {
	r.Helper()
	if got := status(conn); !strings.HasPrefix(got, want) || want == "" && got != "" {
		r.Errorf("the answer is %q, want %q", got, want)
	}
}

// await returns the first event with a reason and some words.
func (r *memoryProxy) await(reason audit.Reason, words string) audit.Event {
	r.Helper()
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		r.mu.Lock()
		events := slices.Clone(r.events)
		r.mu.Unlock()
		if i := slices.IndexFunc(events, func(e audit.Event) bool { return e.Reason == reason && strings.Contains(e.Message, words) }); i >= 0 {
			return events[i]
		} else if time.Since(began) > time.Minute {
			r.Fatalf("no event has %s and %q: %+v", reason, words, events)
		}
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMemoryProxy(t, "", nil)
		// The race detector allows fewer goroutines than there may be connections.
		for range maxConnections - 100 {
			r.quotas.clients.Take(maxConnections)
		}
		for range 99 {
			r.send("")
		}
		last := r.send(get(apiURL))
		r.wantStatus(last, "200")
		r.wantStatus(r.send(get(apiURL)), "429 postern blocked a request: postern has 16384 connections open")
		r.await(audit.TooMany, "16384")

		socks, answers := r.send("\x05\x01\x00"+"\x05\x01\x00\x03\x06a.test\x00\x50"), make([]byte, 12)
		if _, err := io.ReadFull(socks, answers); err != nil || answers[3] != 1 {
			t.Errorf("SOCKS got %x, %v", answers, err)
		}
		last.Close()
		synctest.Wait()
		r.wantStatus(r.send(get(apiURL)), "200")
	})
}

func TestRequestsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMemoryProxy(t, "", nil)
		var dials atomic.Int32
		transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(context.Context, string, string) (net.Conn, error) {
			dials.Add(1)
			return r.send(""), nil
		}}
		transport.Protocols.SetUnencryptedHTTP2(true)
		defer transport.CloseIdleConnections()
		stream := func(ctx context.Context, path string) {
			in, _ := http.NewRequestWithContext(ctx, http.MethodGet, apiURL+path, nil)
			if resp, err := transport.RoundTrip(in); err == nil {
				resp.Body.Close()
			}
		}
		for range maxRequests - maxStreams - 2 {
			r.quotas.requests.Take(maxRequests)
		}
		stream(t.Context(), "/")
		ctx, cancel := context.WithCancel(t.Context())
		for i := range maxStreams + 1 {
			go stream(ctx, "/wait")
			if synctest.Wait(); int(dials.Load()) != 1+i/maxStreams {
				t.Fatalf("%d streams took %d connections", i+1, dials.Load())
			}
		}
		r.wantStatus(r.send(get(apiURL)), "200")
		synctest.Wait()
		r.send(get(apiURL + "/wait"))
		synctest.Wait()
		r.wantStatus(r.send(get("http://a.test/")), "429 postern blocked GET a.test:80/: postern has 4096 requests under way")
		r.await(audit.TooMany, "4096")
		cancel()
		synctest.Wait()
		r.wantStatus(r.send(get(apiURL)), "200")
	})
}

func TestAHeaderIsBounded(t *testing.T) {
	r := newMemoryProxy(t, "", nil)
	sized := func(size int) string {
		head := "GET " + apiURL + " HTTP/1.1\r\nHost: x\r\nPad: "
		return head + strings.Repeat("x", size-len(head)-4) + "\r\n\r\n"
	}
	// What an earlier request took is not held against a later one.
	conn := r.send(sized(maxHeaderSize))
	r.wantStatus(conn, "200")
	go func() { _, _ = io.WriteString(conn, get("/%")) }()
	r.wantStatus(conn, "400")
	r.await(audit.InvalidInput, "not valid HTTP")
	r.wantStatus(r.send(sized(maxHeaderSize+5000)), "431")
	r.await(audit.InvalidInput, "its header is over 256 KiB")
}

func TestAClientThatTricklesIsCutOff(t *testing.T) {
	const inspected = "allow \"a\" {\nhosts = [\"a.test\"]\ninspect = true\n}"
	for _, c := range []struct {
		first  string
		reason audit.Reason
		words  string
	}{
		{"GET http://a.test/ HTTP/1.1\r\nPad: ", audit.InvalidInput, "its header was not complete after 1m"},
		{get(apiURL) + "GET /", audit.InvalidInput, "its header was not complete after 1m"},
		{"GET /", audit.InvalidInput, "its header was not complete after 1m"},
		{"\x05\xff", audit.InvalidInput, "its SOCKS request was not complete after 1m"},
		{"\x16\x03\x01\x10\x00", audit.InvalidInput, "TLS came without the name"},
		{"CONNECT a.test:443 HTTP/1.1\r\n\r\n\x16\x03\x01\x10\x00", audit.Protocol, "its TLS ClientHello was not complete after 1m"},
		{"CONNECT a.test:80 HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nPad: ", audit.InvalidInput, "its header was not complete after 1m"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newMemoryProxy(t, inspected, nil)
			conn, began := r.send(c.first), time.Now()
			go func() { _, _ = io.Copy(io.Discard, conn) }()
			for err := error(nil); err == nil && time.Since(began) < time.Hour; _, err = conn.Write([]byte("x")) {
				time.Sleep(7 * time.Second)
			}
			if took := time.Since(began); took < greetingTimeout || took > 2*greetingTimeout+7*time.Second {
				t.Errorf("%q was kept for %v", c.first, took)
			}
			r.await(c.reason, c.words)
			r.wantStatus(r.send(get(apiURL)), "200")
		})
	}
}

func origin(t *testing.T) (address, rule string) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, in *http.Request) { _, _ = io.Copy(io.Discard, in.Body) }))
	t.Cleanup(server.Close)
	address = server.Listener.Addr().String()
	return address, fmt.Sprintf("allow \"origin\" {\nhosts = [%q]\n}\n", address)
}

func TestUpstreamConnectionsAreBounded(t *testing.T) {
	first, rule := origin(t)
	second, other := origin(t)
	r := newMemoryProxy(t, rule+strings.Replace(other, "origin", "other", 1), nil)
	for range maxUpstream - 1 {
		r.quotas.upstream.Take(maxUpstream)
	}
	r.wantStatus(r.send(get("http://"+first)), "200")
	r.await("", "") // its result, after which its connection is idle
	r.wantStatus(r.send(get("http://"+second)), "503 postern can't reach")
	r.await(audit.TooMany, "8192")
	for began := time.Now(); !strings.HasPrefix(status(r.send(get("http://"+second))), "200"); time.Sleep(time.Millisecond) {
		if time.Since(began) > 30*time.Second {
			t.Fatal("the idle connection did not make room")
		}
	}
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	address, rule := origin(t)
	tunnel := "CONNECT " + address + " HTTP/1.1\r\n\r\n"
	for _, c := range []struct{ in, request, status string }{
		{"Record", get("http://" + address), ""},
		{"Record", tunnel, ""},
		{"Policy", tunnel, ""},
		{"Program", "CONNECT other.test:443 HTTP/1.1\r\n\r\n", ""},
		{"Ask", get("http://asked.test/"), ""},
		{"API", get(apiURL), ""},
		{"Reserved", tunnel, ""},
		{"Reserved", get("http://" + address), "503"}, // on the Transport's goroutine
	} {
		t.Run(c.in, func(t *testing.T) {
			var armed atomic.Bool
			trip := func(in string) {
				if in == c.in && armed.Swap(false) {
					panic(errors.New("the-secret"))
				}
			}
			r := newMemoryProxy(t, rule+`ask "a" { hosts = ["asked.test"] }`, func(config *Config) {
				plain := *config
				config.Record = func(e audit.Event) (uint64, error) { trip("Record"); return plain.Record(e) }
				config.Policy = func() *policy.Policy { trip("Policy"); return plain.Policy() }
				config.Program = func(net.Addr) string { trip("Program"); return "" }
				config.Reserved = func(uint16) bool { trip("Reserved"); return false }
				config.API = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { trip("API") })
				config.Ask = func(_ context.Context, e audit.Event, _ func() policy.Decision) audit.Event { trip("Ask"); return e }
			})
			bystander := r.send(tunnel)
			r.wantStatus(bystander, "200")
			armed.Store(true)
			r.wantStatus(r.send(c.request), c.status)
			if e := r.await(audit.Panic, "panic (*errors.errorString) at proxy/limits_test.go"); strings.Contains(e.Message, "the-secret") {
				t.Errorf("the log has the value: %s", e.Message)
			}
			go func() { _, _ = io.WriteString(bystander, get("http://"+address)) }()
			r.wantStatus(bystander, "200")
			r.wantStatus(r.send(get("http://"+address)), "200")
		})
	}
}

type faultyBody struct{ io.ReadWriteCloser }

func TestAPanicInABodyIsAnError(t *testing.T) {
	address, rule := origin(t)
	r := newMemoryProxy(t, rule, nil)
	entry := &logEntry{client: &client{proxy: r.Proxy}}
	out, _ := http.NewRequest(http.MethodPost, "http://"+address, faultyBody{})
	out.Body, out.ContentLength = io.NopCloser(faultyBody{}), 1
	if resp, err := (recoveringTransport{new(http.Transport), entry}).RoundTrip(out); err == nil {
		resp.Body.Close()
		t.Error("the upload succeeded")
	}
	r.await(audit.Panic, "nil pointer dereference")
	if _, err := (recoveringStream{faultyBody{}, entry}).Read(nil); err == nil {
		t.Error("the WebSocket goes on")
	}
}

func TestSheddingEndsTheNewerHalf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMemoryProxy(t, "", nil)
		older := r.send("GET " + apiURL + " HTTP/1.1\r\nHost: x\r\n")
		synctest.Wait()
		// With its body unread, nothing tells this request that its connection is closed.
		newer := r.send("POST " + apiURL + "/wait HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\n\r\n")
		synctest.Wait()
		r.shed()
		r.wantStatus(newer, "")
		if synctest.Wait(); !r.quotas.requests.Take(1) || len(r.events) != 1 {
			t.Errorf("the request goes on, or the log is wrong: %+v", r.events)
		}
		r.await(audit.TooMany, "short of memory")
		_, _ = io.WriteString(older, "\r\n")
		r.wantStatus(older, "200")
	})
}

func TestExpiryFollowsAClockThatJumps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dated := newMemoryProxy(t, "allow \"a\" {\nhosts = [\"a.test\"]\nexpires = \"2000-06-01T00:00:00Z\"\n}", nil).config.Policy()
		var jump atomic.Int64
		var changed atomic.Bool
		r := newMemoryProxy(t, "", func(c *Config) {
			plain := c.Policy()
			c.Policy = func() *policy.Policy { return map[bool]*policy.Policy{false: plain, true: dated}[changed.Load()] }
		})
		r.expiry.now = func() time.Time { return time.Now().Add(time.Duration(jump.Load())) }
		changed.Store(true)
		r.Recheck()
		const year = 365 * 24 * time.Hour
		for _, step := range []struct {
			to     time.Duration
			checks uint64
		}{{0, 0}, {time.Hour, 0}, {year, 1}, {2 * year, 0}, {0, 1}, {year, 1}} {
			synctest.Wait()
			before := r.watched.generation.Load()
			jump.Store(int64(step.to))
			time.Sleep(clockCheck)
			if synctest.Wait(); r.watched.generation.Load()-before != step.checks {
				t.Errorf("a jump to %v had what is open checked %d times", step.to, r.watched.generation.Load()-before)
			}
		}
	})
}
