package postgres

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
)

const (
	// maxPacket is PostgreSQL's own limit for a client's first message.
	maxPacket = 10000
	// maxMessage bounds each later message of a log-in, from either side.
	maxMessage = 16 << 10
	// A cancel key is a process ID, and a secret of 4 to 256 bytes.
	minCancelKey, maxCancelKey = 8, 260
)

// A client's first message has no type, and begins with one of these codes.
const (
	version3      = 3 << 16
	cancelRequest = 1234<<16 | 5678
	sslRequest    = 1234<<16 | 5679
	gssRequest    = 1234<<16 | 5680
)

// These are the types of the later messages.
const (
	typeAuthentication = 'R'
	typeError          = 'E'
	typeNotice         = 'N'
	typePassword       = 'p'
	typeNegotiate      = 'v'
)

// An Authentication message begins with one of these codes.
const (
	authOK           = 0
	authCleartext    = 3
	authMD5          = 5
	authSASL         = 10
	authSASLContinue = 11
	authSASLFinal    = 12
)

// These are SQLSTATE codes.
const (
	connectionFailure    = "08006"
	protocolViolation    = "08P01"
	invalidAuthorization = "28000"
	invalidPassword      = "28P01"
)

// alpn is the name that PostgreSQL has in TLS.
const alpn = "postgresql"

var errLength = errors.New("a message has a length that is out of bounds")

// readBody reads a length, which counts its own four bytes, and then what it announces.
func readBody(r io.Reader, limit uint32) ([]byte, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	n := binary.BigEndian.Uint32(head[:])
	if n < 4 || n > limit {
		return nil, errLength
	}
	body := make([]byte, n-4)
	_, err := io.ReadFull(r, body)
	return body, err
}

func readByte(r io.Reader) (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return b[0], err
}

func readMessage(r io.Reader) (kind byte, body []byte, err error) {
	if kind, err = readByte(r); err == nil {
		body, err = readBody(r, maxMessage)
	}
	return kind, body, err
}

// cutCode splits off the number with which a body begins.
func cutCode(body []byte) (code uint32, rest []byte, ok bool) {
	if len(body) < 4 {
		return 0, nil, false
	}
	return binary.BigEndian.Uint32(body), body[4:], true
}

func number(n int) string { return string(binary.BigEndian.AppendUint32(nil, uint32(n))) }

// terminated joins texts, each with a zero byte after it.
func terminated(texts ...string) string {
	var b strings.Builder
	for _, text := range texts {
		b.WriteString(text + "\x00")
	}
	return b.String()
}

func packet(code int, body []byte) []byte {
	return append([]byte(number(len(body)+8)+number(code)), body...)
}

func message(kind byte, body string) []byte {
	return append([]byte{kind}, number(len(body)+4)+body...)
}

func authentication(code int, data string) []byte {
	return message(typeAuthentication, number(code)+data)
}

func errorResponse(state, text string) []byte {
	return message(typeError, terminated("SFATAL", "VFATAL", "C"+state, "M"+text, ""))
}
