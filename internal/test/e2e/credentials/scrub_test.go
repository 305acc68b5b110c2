//go:build linux

package e2e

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
	"github.com/postern/postern/internal/test/testnet"
)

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
		return rw, func() { flush(rw) }, func() {}
	}
	return packed, func() { _ = packed.Flush(); flush(rw) }, func() { packed.Close() }
}

// serveEcho sends the request's key back in every part of a reply.
func (w *world) serveEcho() {
	w.net.Mux.HandleFunc("/echo", func(rw http.ResponseWriter, r *http.Request) {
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
	w.net.Mux.HandleFunc("/sized", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Header.Get("Authorization")) })
}

func TestAnEchoedKeyComesBackAsItsPlaceholder(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveEcho()
		w.outside(`curl -si --compressed -H "Authorization: Bearer `+key+`" https://docs.test/echo?zstd`).says("body: Bearer "+key, "last: Bearer "+key)

		w.env = append(w.env, "API_KEY="+key)
		w.policy(strings.Replace(credential("api", "docs.test", "insecure = true"), `"]`, `", "h1.docs.test"]`, 1))
		for _, v := range versions {
			var script string
			for _, encoding := range []string{"", "gzip", "deflate", "br", "zstd"} {
				script += "curl -sSi --compressed " + v.url + "/echo?" + encoding + " | tee /tmp/r; sed -n 's/^base64: //p' /tmp/r | base64 -d; "
			}
			r := w.inside(marked(script + "curl -sS " + v.url + "/sized"))
			r.stdout = strings.ToLower(r.stdout)
			r.omits(key, "curl:", "invalid")
			for _, want := range []string{"body: bearer mark\n", "location: /next?k=bearer+mark", "last: bearer mark"} {
				r.check(strings.Count(r.stdout, want) == 5, "five times "+want)
			}
			r.check(strings.HasSuffix(r.stdout, "bearer mark"), "a short reply with its new length")
		}

		w.inside("curl -sSi -H 'Accept-Encoding: compress, gzip' https://docs.test/echo?compress").says(" 502", "can't be searched for secrets").omits(key)
		w.logged(audit.Event{Kind: audit.Result, Reason: audit.Encoding})
		if got := w.lastHeader("Accept-Encoding"); got != "gzip" {
			w.Errorf("it asked for %q", got)
		}
	})
}

func TestAKeyThatTheHostHasKeptIsScrubbedToo(t *testing.T) {
	eachUser(t, func(w *world) {
		w.net.Mux.HandleFunc("/history", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "you sent ", key) })
		w.env = append(w.env, "API_KEY="+key)
		w.policy(credential("api", "api.test", `paths = ["/v1/**"]`))
		w.inside(marked("curl -sS https://api.test/history"), "--allow", "api.test").prints("you sent MARK")
		w.wantKeyed()
	})
}

func TestWebSocketFramesAreScrubbed(t *testing.T) {
	const client = `import asyncio, websockets
async def main():
    async with websockets.connect("wss://api.test/ws", extra_headers=HEADERS) as ws: print(await ws.recv())
asyncio.run(main())`
	eachUser(t, func(w *world) {
		w.net.Mux.HandleFunc("/ws", func(rw http.ResponseWriter, r *http.Request) {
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
		if w.outside("/usr/bin/python3 -c 'import websockets'").status != 0 {
			testnet.Skip(w.TB, "python3-websockets is not installed")
		}
		w.outside("/usr/bin/" + python(strings.Replace(client, "HEADERS", `{"Authorization": "Bearer `+key+`"}`, 1))).prints("Bearer " + key)
		w.env = append(w.env, "API_KEY="+key)
		w.policy(credential("api", "api.test", ""))
		w.inside(marked("/usr/bin/" + python(strings.Replace(client, "HEADERS", "{}", 1)))).prints("Bearer MARK")
		if got := w.lastHeader("Sec-Websocket-Extensions"); got != "" {
			w.Errorf("it offered %q", got)
		}
		w.inside("curl -si --http1.1 -H Connection:Upgrade -H Upgrade:websocket -m 1 https://api.test/ws").omits(key)
	})
}

func TestAnOpenStreamLearnsOfANewSecret(t *testing.T) {
	eachUser(t, func(w *world) {
		keys := make(chan string)
		w.net.Mux.HandleFunc("/tail", func(rw http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(rw, "open")
			flush(rw)
			fmt.Fprintln(rw, <-keys)
		})
		w.net.Mux.HandleFunc("/new", func(rw http.ResponseWriter, r *http.Request) {
			if got := r.Header.Get("Authorization"); got == "Bearer "+key {
				keys <- got
			} else {
				rw.WriteHeader(http.StatusUnauthorized)
			}
		})
		w.net.Mux.HandleFunc("/same", func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Trailer", "Last")
			rw.WriteHeader(http.StatusNotModified)
			flush(rw)
			rw.Header().Set("Last", r.Header.Get("Authorization"))
		})
		w.write("~/keys/api", "sk-made-up-old-one")
		w.policy(strings.Replace(credential("api", "api.test", ""), `env("API_KEY")`, `command("cat", "~/keys/api")`, 1))
		p := w.start(w.sandboxed("curl -sSN https://api.test/tail & read _; curl -sS https://api.test/new; wait; curl -sSi https://api.test/same"))
		p.expect("open")
		w.write("~/keys/api", key)
		p.proceed()
		p.wait().says("Bearer postern-placeholder-", " 304").omits(key)
	})
}
