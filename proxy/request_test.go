package proxy_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// statusOverHTTP2 sends a request to the origin with the fields as they are, which Go's own client would not do.
func (f *fixture) statusOverHTTP2(method, path string) string {
	address := f.origin.Listener.Addr().String()
	raw := must(net.Dial("tcp", f.address))
	defer raw.Close()
	fmt.Fprintf(raw, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address)
	must(http.ReadResponse(bufio.NewReader(raw), nil)) //nolint:bodyclose // its body is the tunnel
	config := f.client.Transport.(*http.Transport).TLSClientConfig.Clone()
	config.ServerName, config.NextProtos = "127.0.0.1", []string{"h2"}
	conn := tls.Client(raw, config)

	var block bytes.Buffer
	for _, field := range [][2]string{
		{":method", method}, {":scheme", "https"}, {":authority", address}, {":path", path}, {"authorization", "Bearer " + f.placeholder},
	} {
		must(0, hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true}))
	}
	must(io.WriteString(conn, http2.ClientPreface))
	frames := http2.NewFramer(conn, conn)
	frames.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	must(0, frames.WriteSettings())
	must(0, frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
	for {
		if reply, ok := must(frames.ReadFrame()).(*http2.MetaHeadersFrame); ok {
			return reply.PseudoValue("status")
		}
	}
}

// An HTTP/1 server could take what follows a space for the path or the version.
func TestAnHTTP2ClientCannotAddWordsToTheRequestLine(t *testing.T) {
	f := newFixture(t, credentialPolicy, nil)
	for _, c := range []struct{ method, path, want string }{
		{"PROPFIND", "/v1/a%20b", "200"},
		{"GET /other HTTP/1.1", "/v1/a", "403"},
		{"GET\t/other", "/v1/a", "403"},
		{"GET", "/v1/a HTTP/1.0", "403"},
		{"GET", "/v1/a?b HTTP/1.0", "403"},
	} {
		if got := f.statusOverHTTP2(c.method, c.path); got != c.want {
			t.Errorf("%q %q: got %s, want %s", c.method, c.path, got, c.want)
		}
	}
}
