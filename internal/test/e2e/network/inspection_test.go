//go:build linux

package network

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

// httpVersions are curl's arguments for each pair of HTTP versions, and what the origin then speaks.
var httpVersions = []struct{ url, origin string }{
	{"--http2 https://docs.test", "HTTP/2.0"},
	{"--http1.1 https://docs.test", "HTTP/2.0"},
	{"--http2 https://h1.docs.test", "HTTP/1.1"},
	{"--http1.1 https://h1.docs.test", "HTTP/1.1"},
	{"http://docs.test", "HTTP/1.1"},
	{"--noproxy '*' --http2-prior-knowledge http://docs.test", "HTTP/2.0"},
}

const inspectedBoth = "allow \"docs\" {\nhosts = [\"docs.test\", \"h1.docs.test\"]\ninspect = true\n}"

func TestTwoWayStreamsAndTrailers(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(inspectedBoth)
		w.Net.Mux.HandleFunc("/chat", func(rw http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(rw).EnableFullDuplex()
			rw.Header().Set("Trailer", "Announced")
			for lines := bufio.NewScanner(r.Body); lines.Scan(); e2e.Flush(rw) {
				fmt.Fprintln(rw, r.Proto)
			}
			rw.Header().Set("Announced", "1")
			rw.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		})
		for _, v := range httpVersions {
			// Each line is answered while the upload is still open.
			p := w.Start(w.Sandboxed("curl -sSN -T . -H Expect: -D /tmp/head " + v.url + "/chat; cat /tmp/head"))
			for range 2 {
				p.Proceed()
				p.Expect(v.origin)
			}
			r := p.Wait().Succeeds()
			r.Stdout = strings.ToLower(r.Stdout)
			r.Says("announced: 1", "grpc-status: 0")
		}
	})
}

func TestTrailersCrossBetweenVersions(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/key", e2e.Key)
		w.Policy(strings.Replace(e2e.Credential("api", "docs.test", ""), `env("API_KEY")`, `file("~/key")`, 1))
		// Only HTTP/2 can have both a length and trailers.
		w.Net.Mux.HandleFunc("/sized", func(rw http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			rw.Header().Set("Trailer", "Sum")
			rw.Header().Set("Content-Length", "2")
			fmt.Fprint(rw, "ok")
			rw.Header().Set("Sum", "of "+r.Trailer.Get("Sum"))
		})
		w.Inside(e2e.Python(`import socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(("docs.test", 443)), server_hostname="docs.test")
s.send(b"PUT /sized HTTP/1.1\r\nHost: docs.test\r\nConnection: close\r\nTrailer: Sum\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nSum: mine\r\n\r\n")
print(s.makefile().read())`)).Says("Sum: of mine")
	})
}

func TestEventsAndCancellation(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(inspectedBoth)
		next, cancelled := make(chan struct{}), make(chan struct{})
		w.Net.Mux.HandleFunc("/events", func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Content-Type", "text/event-stream")
			if r.URL.RawQuery != "silent" {
				e2e.Flush(rw)
				<-next
				fmt.Fprintln(rw, "data: 1")
				e2e.Flush(rw)
			}
			next <- struct{}{}
			<-r.Context().Done()
			cancelled <- struct{}{}
		})
		for _, v := range httpVersions {
			// The run goes on after the client is killed, so only that can end the request.
			const killed = " & read _; kill $!; read _"
			p := w.Start(w.Sandboxed("curl -sSNv " + v.url + "/events 2>&1" + killed))
			// The header comes before any event does.
			for line := ""; !strings.Contains(line, "text/event-stream"); {
				var err error
				line, err = p.Stdout.ReadString('\n')
				w.Must(err)
			}
			next <- struct{}{}
			for line := ""; !strings.Contains(line, "data: 1"); {
				var err error
				line, err = p.Stdout.ReadString('\n')
				w.Must(err)
			}
			for _, p := range []func() *e2e.Process{
				func() *e2e.Process { return p },
				func() *e2e.Process { return w.Start(w.Sandboxed("curl -sS " + v.url + "/events?silent" + killed)) },
			} {
				run := p()
				e2e.Receive(w, next)
				run.Proceed()
				e2e.Receive(w, cancelled)
				run.Wait()
			}
		}
	})
}

func TestContinue(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(inspectedBoth)
		w.Net.Mux.HandleFunc(testnet.Early, func(rw http.ResponseWriter, _ *http.Request) { rw.WriteHeader(http.StatusRequestEntityTooLarge) })
		// Without an answer to Expect, curl would outwait the test.
		const put = `head -c 3000000 /dev/zero >/tmp/f; curl -sS --expect100-timeout 999 -H 'Expect: 100-continue' -T /tmp/f -D - -w '%{size_upload}' `
		for _, v := range httpVersions {
			r := w.Inside(put+v.url+"/room").Says("hello", "3000000")
			r.Check(strings.Count(r.Stdout, " 100 ") == 1, "one 100 Continue")
			if got := w.LastHeader("Content-Length"); got != "3000000" {
				w.Errorf("%s: the length arrived as %q", v.url, got)
			}
		}
		for _, v := range httpVersions {
			w.Inside(put + v.url + testnet.Early).Succeeds().Says(" 413 ").Omits(" 100 ")
		}
		w.Inside(put + "--http2 -H 'Host: other.test' https://docs.test").Says(" 403 ").Omits(" 100 ")
	})
}

func TestRepliesPassUnchanged(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(inspectedBoth)
		w.Net.Mux.HandleFunc("/file", func(rw http.ResponseWriter, r *http.Request) {
			rw.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
			rw.Header().Set("Etag", `"v1"`)
			rw.Header().Set("Content-Encoding", "gzip") // it isn't, so unpacking it would fail
			rw.Header().Set("Alt-Svc", `h3=":443"`)
			if rw.Header()["Date"] = nil; r.Header.Get("Range") == "" {
				rw.Header().Set("Content-Length", "10")
			}
			http.ServeContent(rw, r, "f.txt", time.Time{}, bytes.NewReader([]byte("0123456789")))
		})
		for _, v := range httpVersions {
			var script string
			for _, args := range []string{"", "-I", "-r 2-4", "-r 99-", `-H 'If-None-Match: "v1"'`} {
				// The first line, and the case and order of the others, belong to the HTTP version.
				script += "curl -sSi --suppress-connect-headers " + args + " " + v.url + `/file | tr A-Z a-z | sed '1s/[^ ]* \(...\).*/\1/' | sort; `
			}
			direct, proxied := w.Outside(script).Says("alt-svc", "206", "234", "304", "416"), w.Inside(script)
			want := strings.ReplaceAll(direct.Stdout, "alt-svc: h3=\":443\"\r\n", "")
			proxied.Prints(strings.TrimSpace(want))

			w.Inside("curl -sS -X DELETE -H 'Content-Length: 0' " + v.url + "/").Succeeds()
			if got := w.LastHeader("Content-Length"); got != "0" && v.origin == "HTTP/1.1" {
				w.Errorf("%s: a length of 0 arrived as %q", v.url, got)
			}
		}
	})
}

func TestAClientThatHangsUpOnTheCAIsLogged(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("node")
		w.Policy(inspected)
		const fetch = `node -e 'fetch("https://docs.test/").then(r => console.log(r.status), e => console.log(e.cause.code))'`
		w.Inside(fetch).Prints("200")
		w.Postern("log").Omits("postern's CA")
		w.Inside("env -i " + "PATH=" + e2e.SystemPath + " " + fetch).Says("UNABLE_TO_VERIFY")
		w.WantLogged(audit.Event{Kind: audit.Result, Host: "docs.test", Reason: audit.Abandoned})
		w.Postern("log").Says("must trust postern's CA")
	})
}

// Ending an HTTP/2 stream before its upload resets it, and then curl 7 drops the answer.
func TestAnAnswerThatOvertakesASmallUpload(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(`allow "docs" {
			hosts = ["docs.test", "docs.test:9"]
			inspect = true
			}`)
		w.Net.Mux.Handle(testnet.Early, http.RedirectHandler("/later", http.StatusTemporaryRedirect))
		post := func(url string) e2e.Result {
			return w.Inside("for i in $(seq 40); do curl -sS --http2 -o /dev/null -w '%{http_code}' -d x " + url + " || exit; done")
		}
		post("https://docs.test" + testnet.Early).Prints(strings.Repeat("307", 40))
		post("https://docs.test:9/").Prints(strings.Repeat("502", 40))
	})
}

func TestAnEarlyAnswerThatBreaksOff(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(inspectedBoth)
		w.Net.Mux.HandleFunc("/early", func(rw http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(rw).Hijack()
			if err == nil {
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 200\r\n\r\npart")
				conn.Close()
			}
		})
		// The client never sends the body that it has announced.
		w.Inside(e2e.Python(`import socket
for _ in range(50):
    s = socket.create_connection(("docs.test", 80))
    s.send(b"PUT /early HTTP/1.1\r\nHost: docs.test\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"); print(s.makefile().read())`)).
			Succeeds().Says("part")
	})
}
