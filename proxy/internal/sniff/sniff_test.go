package sniff

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"
)

// drip gives its bytes one at a time.
type drip struct {
	net.Conn
	io.Reader
}

func (d drip) Read(p []byte) (int, error) { return d.Reader.Read(p) }

func dripping(b []byte) *Conn {
	return &Conn{Conn: drip{Reader: iotest.OneByteReader(bytes.NewReader(b))}}
}

func TestProtocol(t *testing.T) {
	for text, want := range map[string]Protocol{
		"GET / HTTP/1.1\r\n":        HTTP,
		"PROPFIND /a%20 HTTP/1.0\n": HTTP,
		"\x16\x03\x01":              TLS,
		"\x16\x00":                  Other,
		"PRI * HTTP/2.0\r\n":        HTTP2,
		"GET key\r\n":               Other,
		"SSH-2.0-x\r\n":             Other,
		"GET / HT":                  Incomplete,
		"\x16":                      Incomplete,
		"PING":                      Unclear,
		"\r\nGET / HTTP/1.1":        HTTP,
		"":                          Unclear,
		"GET /" + strings.Repeat("a", 5000) + " HTTP/1.1": HTTP,
	} {
		c := dripping([]byte(text))
		got := c.Protocol()
		if rest, _ := io.ReadAll(c); got != want || string(rest) != text {
			t.Errorf("%.40q: got %d and then %.40q", text, got, rest)
		}
	}
}

func TestServerNameAcrossRecords(t *testing.T) {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: "docs.test"}).Handshake() }()
	whole := make([]byte, 1<<16)
	n, _ := server.Read(whole)
	// The same hello, in records of seven bytes.
	var split []byte
	for rest := whole[5:n]; len(rest) > 0; {
		size := min(len(rest), 7)
		split, rest = append(append(split, 0x16, 3, 1, 0, byte(size)), rest[:size]...), rest[size:]
	}
	for _, hello := range [][]byte{whole[:n], split} {
		c := dripping(hello)
		name, err := c.ServerName()
		if rest, _ := io.ReadAll(c); name != "docs.test" || err != nil || !bytes.Equal(rest, hello) {
			t.Errorf("got %q, %v, and %d of %d bytes", name, err, len(rest), len(hello))
		}
		if name, err := dripping(hello[:len(hello)-1]).ServerName(); err == nil {
			t.Errorf("a cut hello gave %q", name)
		}
	}
}
