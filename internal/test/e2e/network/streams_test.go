//go:build linux

package network

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const inspected = "allow \"docs\" {\nhosts = [\"docs.test\"]\ninspect = true\n}"

// doors are Python definitions of dial(port), one for each way to a tunnel.
var doors = []string{
	"import socket\ndef dial(port): return socket.create_connection(('docs.test', port))\n",
	connectBy("socket.create_connection(('127.0.0.1', int(os.environ['HTTP_PROXY'].split(':')[2])))"),
	connectBy("socket.socket(socket.AF_UNIX); s.connect(os.environ['POSTERN_SOCKET'])"),
}

func connectBy(open string) string {
	return `import os, socket
def dial(port, early=b""):
    s = ` + open + `
    s.send(b"CONNECT docs.test:%d HTTP/1.1\r\n\r\n" % port + early)
    head = b""
    while not head.endswith(b"\r\n\r\n"): head += s.recv(1)
    assert b" 200 " in head, head
    return s
`
}

func TestTunnels(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		// It speaks first, and answers only after the client has finished.
		w.ServeTCP(":7000", func(c net.Conn) {
			fmt.Fprintln(c, "greeting")
			n, _ := io.Copy(io.Discard, c)
			fmt.Fprintln(c, n)
		})
		// It finishes first, and goes on listening.
		heard := make(chan string, 8)
		w.ServeTCP(":7001", func(c net.Conn) {
			if tcp, ok := c.(*net.TCPConn); ok {
				_ = tcp.CloseWrite()
			}
			text, _ := io.ReadAll(c)
			heard <- string(text)
		})
		w.ServeTCP(":7002", func(c net.Conn) {
			_, _ = c.Read(make([]byte, 1))
			if tcp, ok := c.(*net.TCPConn); ok {
				_ = tcp.SetLinger(0)
			}
		})
		w.Policy(`allow "db" { hosts = ["docs.test:*"] }`)
		for _, door := range doors {
			w.Inside(e2e.Python(door + `s = dial(7000); f = s.makefile()
print(f.readline().strip()); s.sendall(bytes(5000000)); s.shutdown(socket.SHUT_WR); print(f.read())`)).Prints("greeting\n5000000")
			if e := w.WantLogged(audit.Event{Kind: audit.Result}); e.Sent != 5000000 || e.Received != 17 || e.Address != "203.0.113.10:7000" {
				w.Errorf("result: %+v", e)
			}
			w.Inside(e2e.Python(door + `s = dial(7001); assert s.recv(1) == b""; s.send(b"after the end\n")`)).Succeeds()
			if got := e2e.Receive(w, heard); got != "after the end\n" {
				w.Errorf("the server heard %q", got)
			}
		}
		w.Inside(e2e.Python(doors[1] + `s = dial(7000, b"early\n"); s.shutdown(socket.SHUT_WR); print(s.makefile().read())`)).Prints("greeting\n6")
		w.Inside(e2e.Python(doors[0] + `s = dial(7002); s.send(b"\0"); s.recv(1)`)).Says("ConnectionResetError")

		// What a command sends just before it exits still arrives, and is still logged.
		w.Inside(`exec bash -c 'echo last words >/dev/tcp/slow.test/7001; echo >/dev/tcp/203.0.113.9/1'`, "--allow", "slow.test:7001")
		w.WantLogged(audit.Event{Decision: audit.Deny, Host: "203.0.113.9"})
		if got := e2e.Receive(w, heard); got != "last words\n" {
			w.Errorf("the server heard %q", got)
		}
	})
}

func TestInspectedBodiesStream(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(inspected)
		// Each side waits for the other to get the first part, so buffering would hang.
		next := make(chan struct{})
		w.Net.Mux.HandleFunc("/down", func(rw http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery == "sized" {
				rw.Header().Set("Content-Length", "8")
			}
			fmt.Fprintln(rw, "one")
			_ = http.NewResponseController(rw).Flush()
			<-next
			fmt.Fprintln(rw, "two")
		})
		w.Net.Mux.HandleFunc("/up", func(rw http.ResponseWriter, r *http.Request) {
			body := bufio.NewReader(r.Body)
			line, _ := body.ReadString('\n')
			next <- struct{}{}
			rest, _ := io.ReadAll(body)
			fmt.Fprint(rw, len(line)+len(rest))
		})
		for _, url := range []string{"--http1.1 https://docs.test", "--http2 https://docs.test", "http://docs.test"} {
			for _, query := range []string{"", "?sized"} {
				p := w.Start(w.Sandboxed("curl -sSN " + url + "/down" + query))
				p.Expect("one")
				next <- struct{}{}
				p.Wait().Prints("two")
			}
			p := w.Start(w.Sandboxed("curl -sS -T . " + url + "/up"))
			p.Proceed()
			e2e.Receive(w, next)
			p.Proceed()
			p.Wait().Prints("2")
		}
	})
}

func TestInspectionChangesNothing(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(inspected)
		w.Net.Mux.HandleFunc("/sum", func(rw http.ResponseWriter, r *http.Request) {
			sum := sha256.New()
			_, _ = io.Copy(sum, r.Body)
			fmt.Fprintf(rw, "%x  -\n", sum.Sum(nil))
		})
		w.Net.Mux.HandleFunc("/cut", func(rw http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(rw, "part")
			_ = http.NewResponseController(rw).Flush()
			panic(http.ErrAbortHandler)
		})
		for _, url := range []string{"--http1.1 https://docs.test", "--http2 https://docs.test", "http://docs.test"} {
			for _, uri := range []string{"/a%2fb/%7E/../c;d=1?x=1;y=%zz&", "//a/./b%2F?", "/{a}|b"} {
				w.Inside(e2e.NoProxy + "curl -gsS --path-as-is -H 'X-Forwarded-For: me' -H User-Agent: " + url + "'" + uri + "'").Succeeds()
				all := w.Net.Requests()
				got := all[len(all)-1]
				if got.URI != uri || got.Host != "docs.test" || len(got.Header) != 2 || got.Header.Get("X-Forwarded-For") != "me" {
					w.Errorf("%s%s arrived as %+v", url, uri, got)
				}
			}
			w.Inside(`head -c 20000000 /dev/urandom >/tmp/f
				test "$(sha256sum </tmp/f)" = "$(curl -sS -T /tmp/f ` + url + `/sum)"`).Succeeds()
			w.Inside("curl -sS " + url + "/cut").Fails()
			w.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.Broken})
		}
	})
}

func TestAnOriginThatDiesDuringAnIdleUpload(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.ServeTCP(":7000", func(c net.Conn) { _, _ = c.Read(make([]byte, 1)) })
		w.Inside(e2e.Python(doors[0]+`s = dial(7000)
s.send(b"POST / HTTP/1.1\r\nHost: docs.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"); print(s.recv(999))`),
			"--allow", "docs.test:7000").Says("HTTP/1.1 502").Omits("the client left")
	})
}

func TestUpgrades(t *testing.T) {
	const client = `import socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(("docs.test", 443)), server_hostname="docs.test")
s.send(b"GET /ws HTTP/1.1\r\nHost: docs.test\r\nConnection: Upgrade\r\nUpgrade: NAME\r\n\r\nping\n")
f = s.makefile()
for line in f:
    print(line.strip())
    if "ping" in line: break`
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(inspected)
		w.Net.Mux.HandleFunc("/ws", func(rw http.ResponseWriter, _ *http.Request) {
			conn, buf, err := http.NewResponseController(rw).Hijack()
			if err == nil {
				defer conn.Close()
				fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
				_, _ = io.Copy(conn, buf)
			}
		})
		w.Inside(e2e.Python(strings.Replace(client, "NAME", "tcp", 1))).Says("403", "only an upgrade to WebSocket")
		w.WantNoPackets()
		w.Inside(e2e.Python(strings.Replace(client, "NAME", "websocket", 1))).Says("101", "ping")
		if e := w.WantLogged(audit.Event{Kind: audit.Result, Status: 101}); e.Sent != 5 || e.Received != 5 {
			w.Errorf("result: %+v", e)
		}
		w.Inside("curl -sS -H Upgrade:TLS/1.2 -H Connection:Upgrade http://docs.test/").Prints("hello from docs.test")
		w.Inside("curl -sS --http2 http://docs.test/").Prints("hello from docs.test")
		if slices.ContainsFunc(w.Net.Requests(), func(r testnet.Request) bool { return r.Header.Get("Upgrade") == "h2c" }) {
			w.Error("an offer of h2c went upstream")
		}
	})
}

func TestManyClientsAtOnce(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(e2e.Credential("api", "api.test", "") + `allow "docs" { hosts = ["docs.test"] }`)
		const curl = `curl -s -Z --parallel-max 16 -d x "https://{api,docs,other}.test/[1-40]" "http://docs.test/[1-40]" `
		w.Inside(curl+"--http1.1 >/tmp/a & "+e2e.NoProxy+curl+">/tmp/b; wait; cat /tmp/a /tmp/b | grep -o hello | wc -l", "--quiet").Prints("240")
		if got := w.RequestsWithKey(); len(got) != 80 || strings.Contains(strings.Join(got, " "), "docs.test") {
			w.Errorf("the key went to %q", got)
		}
		w.Postern("log", "verify").Succeeds()
	})
}
