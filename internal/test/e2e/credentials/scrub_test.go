//go:build linux

package credentials

import (
	"compress/gzip"
	"compress/zlib"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

// httpVersions are curl's arguments for each pair of the client's and the origin's HTTP versions.
var httpVersions = []string{
	"--http2 https://docs.test",
	"--http1.1 https://docs.test",
	"--http2 https://h1.docs.test",
	"--http1.1 https://h1.docs.test",
	"http://docs.test",
	"--noproxy '*' --http2-prior-knowledge http://docs.test",
}

// marked runs a script, and prints MARK where its output has the placeholder.
func marked(script string) string { return "{ " + script + "; } 2>&1 | sed \"s/$API_KEY/MARK/g\"" }

// packing gives a reply an encoding. One that it doesn't know is only named.
func packing(rw http.ResponseWriter, encoding string) (body io.Writer, push, end func()) {
	if encoding != "" {
		rw.Header().Set("Content-Encoding", encoding)
	}
	var packed interface {
		io.WriteCloser
		Flush() error
	}
	switch encoding {
	case "gzip":
		packed, _ = gzip.NewWriterLevel(rw, gzip.BestSpeed)
	case "deflate":
		packed = zlib.NewWriter(rw)
	case "br":
		packed = brotli.NewWriterOptions(rw, brotli.WriterOptions{Quality: 2, LGWin: 22})
	case "zstd":
		packed, _ = zstd.NewWriter(rw, zstd.WithWindowSize(2<<20))
	default:
		return rw, func() { e2e.Flush(rw) }, func() {}
	}
	return packed, func() { _ = packed.Flush(); e2e.Flush(rw) }, func() { packed.Close() }
}

// serveEcho sends the request's key back in every part of a reply.
func serveEcho(w *e2e.World) {
	w.Net.Mux.HandleFunc("/echo", func(rw http.ResponseWriter, r *http.Request) {
		got := r.Header.Get("Authorization")
		rw.Header().Set("Link", got)
		rw.WriteHeader(http.StatusEarlyHints)
		rw.Header().Set("Location", "/next?k="+url.QueryEscape(got))
		rw.Header().Set("X-"+strings.TrimPrefix(got, "Bearer "), "1")
		rw.Header().Set("Trailer", "Last")
		body, push, end := packing(rw, r.URL.RawQuery)
		for _, piece := range []string{"body: " + got[:12], got[12:] + "\nbase64: " + base64.StdEncoding.EncodeToString([]byte(got)) + "\n"} {
			fmt.Fprint(body, piece)
			push()
		}
		end()
		rw.Header().Set("Last", got)
	})
	w.Net.Mux.HandleFunc("/sized", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Header.Get("Authorization")) })
}

func TestAnEchoedKeyComesBackAsItsPlaceholder(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		serveEcho(w)
		w.Outside(`curl -si --compressed -H "Authorization: Bearer `+e2e.Key+`" https://docs.test/echo?zstd`).Says("body: Bearer "+e2e.Key, "last: Bearer "+e2e.Key)

		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(strings.Replace(e2e.Credential("api", "docs.test", "insecure = true"), `"]`, `", "h1.docs.test"]`, 1))
		for _, v := range httpVersions {
			var script string
			for _, encoding := range []string{"", "gzip", "deflate", "br", "zstd"} {
				script += "curl -sSi --compressed " + v + "/echo?" + encoding + " | tee /tmp/r; sed -n 's/^base64: //p' /tmp/r | base64 -d; "
			}
			r := w.Inside(marked(script + "curl -sS " + v + "/sized"))
			r.Stdout = strings.ToLower(r.Stdout)
			r.Omits(e2e.Key, "curl:", "invalid")
			for _, want := range []string{"body: bearer mark\n", "location: /next?k=bearer+mark", "last: bearer mark"} {
				r.Check(strings.Count(r.Stdout, want) == 5, "five times "+want)
			}
			r.Check(strings.HasSuffix(r.Stdout, "bearer mark"), "a short reply with its new length")
		}

		w.Inside("curl -sSi -H 'Accept-Encoding: compress, gzip' https://docs.test/echo?compress").Says(" 502", "can't be searched for secrets").Omits(e2e.Key)
		w.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.Encoding})
		if got := w.LastHeader("Accept-Encoding"); got != "gzip" {
			w.Errorf("it asked for %q", got)
		}
	})
}

func TestAKeyThatTheHostHasKeptIsScrubbedToo(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Net.Mux.HandleFunc("/history", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "you sent ", e2e.Key) })
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(e2e.Credential("api", "api.test", `paths = ["/v1/**"]`))
		w.Inside(marked("curl -sS https://api.test/history"), "--allow", "api.test").Prints("you sent MARK")
		w.WantKeySentTo()
	})
}

func TestWebSocketFramesAreScrubbed(t *testing.T) {
	const client = `import asyncio, websockets
async def main():
    async with websockets.connect("wss://api.test/ws", extra_headers=HEADERS) as ws: print(await ws.recv())
asyncio.run(main())`
	e2e.EachUser(t, func(w *e2e.World) {
		w.Net.Mux.HandleFunc("/ws", func(rw http.ResponseWriter, r *http.Request) {
			conn, _, err := http.NewResponseController(rw).Hijack()
			if err != nil {
				return
			}
			defer conn.Close()
			got, accept := r.Header.Get("Authorization"), sha1.Sum([]byte(r.Header.Get("Sec-Websocket-Key")+"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
			fmt.Fprintf(conn, "HTTP/1.1 101 %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n", got, base64.StdEncoding.EncodeToString(accept[:]))
			// One message in two fragments.
			fmt.Fprintf(conn, "\x01\x0c%s\x80%c%s", got[:12], len(got)-12, got[12:])
			_, _ = conn.Read(make([]byte, 99))
		})
		if w.Outside("/usr/bin/python3 -c 'import websockets'").Status != 0 {
			testnet.Skip(w.TB, "python3-websockets is not installed")
		}
		w.Outside("/usr/bin/" + e2e.Python(strings.Replace(client, "HEADERS", `{"Authorization": "Bearer `+e2e.Key+`"}`, 1))).Prints("Bearer " + e2e.Key)
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(e2e.Credential("api", "api.test", ""))
		w.Inside(marked("/usr/bin/" + e2e.Python(strings.Replace(client, "HEADERS", "{}", 1)))).Prints("Bearer MARK")
		if got := w.LastHeader("Sec-Websocket-Extensions"); got != "" {
			w.Errorf("it offered %q", got)
		}
		w.Inside("curl -si --http1.1 -H Connection:Upgrade -H Upgrade:websocket -m 1 https://api.test/ws").Omits(e2e.Key)
	})
}

func TestAnOpenStreamLearnsOfANewSecret(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		keys := make(chan string)
		w.Net.Mux.HandleFunc("/tail", func(rw http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(rw, "open")
			e2e.Flush(rw)
			fmt.Fprintln(rw, <-keys)
		})
		w.Net.Mux.HandleFunc("/new", func(rw http.ResponseWriter, r *http.Request) {
			if got := r.Header.Get("Authorization"); got == "Bearer "+e2e.Key {
				keys <- got
			} else {
				rw.WriteHeader(http.StatusUnauthorized)
			}
		})
		w.Net.Mux.HandleFunc("/same", func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Trailer", "Last")
			rw.WriteHeader(http.StatusNotModified)
			e2e.Flush(rw)
			rw.Header().Set("Last", r.Header.Get("Authorization"))
		})
		w.Write("~/keys/api", "sk-made-up-old-one")
		w.Policy(strings.Replace(e2e.Credential("api", "api.test", ""), `env("API_KEY")`, `command("cat", "~/keys/api")`, 1))
		p := w.Start(w.Sandboxed("curl -sSN https://api.test/tail & read _; curl -sS https://api.test/new; wait; curl -sSi https://api.test/same"))
		p.Expect("open")
		w.Write("~/keys/api", e2e.Key)
		p.Proceed()
		p.Wait().Says("Bearer postern-placeholder-", " 304").Omits(e2e.Key)
	})
}
