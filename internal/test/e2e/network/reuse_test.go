//go:build linux

package network

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// serveByHand answers HTTP/1.1 on a port, however badly a path asks for, and counts the connections.
func serveByHand(w *e2e.World, port string) *atomic.Int64 {
	var connections atomic.Int64
	const ok = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	w.ServeTCP(port, func(c net.Conn) {
		connections.Add(1)
		for in, served := bufio.NewReader(c), 0; ; served++ {
			r, err := http.ReadRequest(in)
			if err != nil || r.URL.Path == "/only-first" && served > 0 || r.URL.Path == "/never" {
				return
			}
			reply, special := map[string]string{
				"/then-close": ok, "/then-junk": ok + "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\njunk",
				"/hints":   "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + ok,
				"/head":    strings.TrimSuffix(ok, "ok"),
				"/trailer": "HTTP/1.1 200 OK\r\nTrailer: Sum\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nSum: 42\r\n\r\n",
				"/cut":     "HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\n" + strings.Repeat("x", 500000),
				"/reset":   "HTTP/1.1 200 OK\r\n\r\n" + strings.Repeat("x", 500000),
				"/switch":  "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n",
				"/stall":   "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nbegun",
			}[r.URL.Path]
			if !special {
				reply = ok
			}
			_, _ = io.WriteString(c, reply)
			switch r.URL.Path {
			case "/reset":
				_ = c.(*net.TCPConn).SetLinger(0)
				return
			case "/then-close", "/cut":
				return
			}
		}
	})
	return &connections
}

func TestAConnectionUpstreamIsUsedAgainOnlyWhenItIsClean(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		connections := serveByHand(w, ":7000")
		w.Policy(`allow "api" { hosts = ["api.test:7000"] }`)
		r := w.StartShell()
		get := func(args string) e2e.Result { return r.Do("curl -sSf http://api.test:7000" + args) }
		get("/[1-3]").Prints("okokok")
		before := connections.Load()
		get("/[1-9]").Prints(strings.Repeat("ok", 9))
		get("/hints -i").Says("103 Early Hints", "ok")
		get("/head -I").Says("Content-Length: 2")
		get("/trailer -i").Says("Sum: 42")
		if get("/").Prints("ok"); connections.Load() != before {
			w.Errorf("clean replies took %d new connections", connections.Load()-before)
		}
		for _, path := range []string{"/then-close", "/then-junk", "/only-first"} {
			get(path).Prints("ok")
			get("/").Prints("ok")
		}
		for _, path := range []string{"/cut", "/reset", "/switch", "/never", "/stall -m 0.3"} {
			get(path + " -o /dev/null").Fails()
			get("/").Prints("ok")
		}
		r.Wait()
		w.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.Broken})
	})
}

func TestAServerOfOneConnectionAtATimeAnswersEveryRequest(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		var turn sync.Mutex
		w.ServeTCP(":7000", func(c net.Conn) {
			turn.Lock()
			defer turn.Unlock()
			for in := bufio.NewReader(c); ; {
				if _, err := http.ReadRequest(in); err != nil {
					return
				}
				_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
			}
		})
		w.Policy(`allow "api" { hosts = ["api.test:7000"] }`)
		w.Inside("for m in GET GET GET POST GET; do curl -sSf -m 10 -X $m http://api.test:7000 || exit; done").Prints("okokokokok")
	})
}

func TestALongReplyOverHTTP1IsScrubbedAndWhole(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		var text strings.Builder
		for n := range 40_000 {
			fmt.Fprintf(&text, "%d %s%s\n", n, strings.Repeat(".", n%97), e2e.Key)
		}
		w.Net.Mux.HandleFunc("/long", func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("Content-Length", strconv.Itoa(text.Len()))
			_, _ = io.WriteString(rw, text.String())
		})
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(e2e.Credential("api", "h1.api.test", ""))
		w.Inside("for n in 1 2 3; do curl -sSf --http1.1 -o $n https://h1.api.test/long; done; printf %s $API_KEY >placeholder").Succeeds()
		want := strings.ReplaceAll(text.String(), e2e.Key, w.Read("placeholder")[:len(e2e.Key)])
		for _, name := range []string{"1", "2", "3"} {
			if got := w.Read(name); got != want {
				w.Errorf("reply %s has %d bytes of %d, and the key %d times", name, len(got), len(want), strings.Count(got, e2e.Key))
			}
		}
	})
}

func TestAnIdleTunnelHoldsOnlyItsSockets(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.ServeTCP(":7000", func(c net.Conn) { _, _ = io.Copy(c, c) })
		w.Policy(`allow "echo" { hosts = ["docs.test:7000"] }`)
		p := w.Start(w.Sandboxed(e2e.Python(doors[1] + `
held = [dial(7000) for _ in range(100)]
for s in held: s.send(b"\0"); assert s.recv(1) == b"\0"
print("idle", flush=True); input()`)))
		p.Expect("idle")
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.Cmd.Process.Pid))
		if w.Must(err); len(open) < 200 || len(open) > 260 {
			w.Errorf("100 tunnels hold %d descriptors", len(open))
		}
		p.Proceed()
		p.Wait().Succeeds()
	})
}

func TestALookUpIsKeptForItsTTL(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		var asked atomic.Int64
		w.Net.ServeDNS(":5353", func(rw dns.ResponseWriter, query *dns.Msg) {
			reply, q := new(dns.Msg).SetReply(query), query.Question[0]
			if reply.RecursionAvailable = true; q.Qtype == dns.TypeA {
				asked.Add(1)
				ttl := map[string]uint32{"kept.test.": 300, "inner.test.": 300}[q.Name]
				addr := map[bool]string{false: "203.0.113.10", true: "10.0.0.5"}[q.Name == "inner.test."]
				reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass, Ttl: ttl}, A: net.ParseIP(addr)}}
			}
			_ = rw.WriteMsg(reply)
		})
		w.Policy(`allow "all" { hosts = ["kept.test:*", "fleeting.test", "inner.test"] }` + "\n" + `dns { servers = ["192.0.2.2:5353"] }`)
		r := w.StartShell()
		for _, c := range []struct {
			target   string
			succeeds bool
			lookUps  int64
		}{
			{"fleeting.test", true, 3},
			{"inner.test", false, 1},
			{"kept.test", true, 1},
			{"kept.test:9", false, 2}, // after a failure it is looked up anew
		} {
			for range 3 {
				got := r.Do("curl -sSf https://" + c.target)
				got.Check((got.Status == 0) == c.succeeds, "another outcome for "+c.target)
			}
			if got := asked.Swap(0); got != c.lookUps {
				w.Errorf("%s was looked up %d times, want %d", c.target, got, c.lookUps)
			}
		}
	})
}
