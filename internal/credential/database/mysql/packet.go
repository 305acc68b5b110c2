package mysql

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
)

const (
	headerSize = 4
	// fullPacket is the length of a packet whose message goes on in the next one.
	fullPacket = 1<<24 - 1
	// maxLoginPacket is the largest packet of a log-in, in bytes. It leaves room for 64 KiB of connection attributes.
	maxLoginPacket = 80 << 10
)

// The first byte of a server's packet tells its kind.
const (
	kindOK       = 0x00
	kindMoreData = 0x01
	kindSendFile = 0xfb
	kindEOF      = 0xfe // During the log-in, this asks for another authentication plugin.
	kindError    = 0xff
)

// A protocolError says why what a peer has sent can't be used.
type protocolError string

func (e protocolError) Error() string { return string(e) }

const (
	errMalformed  protocolError = "a MySQL packet is malformed"
	errOutOfOrder protocolError = "what it sent is not MySQL's protocol, or its packets are out of order"
	errTooLarge   protocolError = "a packet of the MySQL log-in is larger than 80 KiB"
)

func parseHeader(b []byte) (length int, sequence byte) {
	return int(b[0]) | int(b[1])<<8 | int(b[2])<<16, b[3]
}

// packet puts a header before a payload that is shorter than fullPacket.
func packet(sequence byte, payload []byte) []byte {
	n := len(payload)
	return append([]byte{byte(n), byte(n >> 8), byte(n >> 16), sequence}, payload...)
}

// A handshake is one side of a log-in. It reads no further than the packet that it returns, so TLS can start after any.
type handshake struct {
	net.Conn
	sequence byte // of the next packet, in either direction
}

func (h *handshake) read() ([]byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(h, header[:]); err != nil {
		return nil, err
	}
	length, sequence := parseHeader(header[:])
	if sequence != h.sequence {
		return nil, errOutOfOrder
	}
	h.sequence++
	if length > maxLoginPacket {
		return nil, errTooLarge
	}
	payload := make([]byte, length)
	_, err := io.ReadFull(h, payload)
	return payload, err
}

func (h *handshake) write(payload []byte) error {
	_, err := h.Write(packet(h.sequence, payload))
	h.sequence++
	return err
}

// fields reads the parts of a payload. Once a part is missing, short is set, and every later one is empty.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) bytes(n uint64) []byte {
	if n > uint64(len(f.rest)) {
		f.rest, f.short = nil, true
		return nil
	}
	part := f.rest[:n:n]
	f.rest = f.rest[n:]
	return part
}

// int reads an integer of size bytes.
func (f *fields) int(size uint64) uint64 {
	var padded [8]byte
	copy(padded[:], f.bytes(size))
	return binary.LittleEndian.Uint64(padded[:])
}

// length reads a length-encoded integer.
func (f *fields) length() uint64 {
	switch first := f.int(1); first {
	case 0xfc:
		return f.int(2)
	case 0xfd:
		return f.int(3)
	case 0xfe:
		return f.int(8)
	default:
		return first
	}
}

// text reads a string that ends with a zero byte, or with the payload.
func (f *fields) text() string {
	var text []byte
	text, f.rest, _ = bytes.Cut(f.rest, []byte{0})
	return string(text)
}

// appendCounted appends a length-encoded string, which must be shorter than fullPacket.
func appendCounted(b, text []byte) []byte {
	switch n := len(text); {
	case n < 0xfb:
		b = append(b, byte(n))
	case n < 1<<16:
		b = append(b, 0xfc, byte(n), byte(n>>8))
	default:
		b = append(b, 0xfd, byte(n), byte(n>>8), byte(n>>16))
	}
	return append(b, text...)
}

func appendText(b []byte, text string) []byte { return append(append(b, text...), 0) }

// A sqlError is the content of an ERR packet.
type sqlError struct {
	code    uint16
	state   string // the SQLSTATE, which an error in place of the greeting lacks
	message string
}

func (e sqlError) Error() string { return fmt.Sprintf("%.512s (error %d)", e.message, e.code) }

func parseError(payload []byte) sqlError {
	f := fields{rest: payload[1:]}
	e := sqlError{code: uint16(f.int(2))}
	if len(f.rest) >= 6 && f.rest[0] == '#' {
		e.state = string(f.bytes(6)[1:])
	}
	e.message = string(f.rest)
	return e
}

func (e sqlError) payload() []byte {
	b := binary.LittleEndian.AppendUint16([]byte{kindError}, e.code)
	if e.state != "" {
		b = append(append(b, '#'), e.state...)
	}
	return append(b, e.message...)
}
