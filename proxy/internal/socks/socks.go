// Package socks implements the server's side of the SOCKS5 CONNECT command (RFC 1928).
package socks

import (
	"encoding/binary"
	"io"
	"net/netip"
	"slices"
)

const version, oldVersion = 5, 4

// Begins reports whether a connection that starts with this byte speaks SOCKS, version 4 or 5.
func Begins(first byte) bool { return first == version || first == oldVersion }

const (
	noLogin, passwordLogin, noMethod = 0, 2, 0xff
	connect                          = 1
	ipv4, name, ipv6                 = 1, 3, 4
)

// A Code is the status in a SOCKS5 reply.
type Code byte

// These are the reply codes that postern uses.
const (
	Succeeded   Code = 0
	Failed      Code = 1
	NotAllowed  Code = 2
	Unreachable Code = 4
	Refused     Code = 5
	badCommand  Code = 7
	badAddress  Code = 8
)

// A Request is where a client wants to connect.
type Request struct {
	Host string // as the client sent it, and not yet checked
	Port uint16
}

// A RequestError says why a request can't be served. The client has already been sent a failure.
type RequestError string

func (m RequestError) Error() string { return string(m) }

// A dialogue remembers its first error. After that it reads zeros and writes nothing, so the caller checks
// only once.
type dialogue struct {
	conn io.ReadWriter
	err  error
}

func (d *dialogue) read(n int) []byte {
	b := make([]byte, n)
	if d.err == nil {
		_, d.err = io.ReadFull(d.conn, b)
	}
	return b
}

func (d *dialogue) readCounted() []byte { return d.read(int(d.read(1)[0])) }

func (d *dialogue) write(b ...byte) {
	if d.err == nil {
		_, d.err = d.conn.Write(b)
	}
}

func (d *dialogue) refuse(why RequestError, answer ...byte) {
	if d.write(answer...); d.err == nil {
		d.err = why
	}
}

// ReadRequest does the handshake and reads the request, and nothing beyond it. It accepts any login from a
// client that insists on one, because the listener is private.
func ReadRequest(conn io.ReadWriter) (Request, error) {
	d := &dialogue{conn: conn}
	if d.read(1)[0] == oldVersion {
		d.refuse("it speaks SOCKS4, and postern only SOCKS5", 0, 0x5b, 0, 0, 0, 0, 0, 0)
	}
	switch methods := d.readCounted(); {
	case slices.Contains(methods, noLogin):
		d.write(version, noLogin)
	case slices.Contains(methods, passwordLogin):
		d.write(version, passwordLogin)
		d.read(1)
		d.readCounted()
		d.readCounted()
		d.write(1, 0)
	default:
		d.refuse("its SOCKS client offers only logins that postern doesn't know", version, noMethod)
	}

	var r Request
	head := d.read(4)
	switch head[3] {
	case ipv4:
		r.Host = netip.AddrFrom4([4]byte(d.read(4))).String()
	case ipv6:
		r.Host = netip.AddrFrom16([16]byte(d.read(16))).String()
	case name:
		r.Host = string(d.readCounted())
	default:
		d.refuse("its SOCKS request has no address", answer(badAddress)...)
	}
	r.Port = binary.BigEndian.Uint16(d.read(2))
	if head[0] != version || head[1] != connect {
		d.refuse("of SOCKS5 only CONNECT is carried", answer(badCommand)...)
	}
	return r, d.err
}

func answer(c Code) []byte { return []byte{version, byte(c), 0, ipv4, 0, 0, 0, 0, 0, 0} }

// Answer sends the reply to a request.
func Answer(w io.Writer, c Code) error {
	_, err := w.Write(answer(c))
	return err
}
