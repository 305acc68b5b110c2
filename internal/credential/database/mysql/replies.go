package mysql

import (
	"bufio"
	"errors"
	"io"

	"github.com/postern/postern/internal/credential/database"
)

// A shape says which packets a reply has. An ERR packet ends a reply of any shape.
type shape int

const (
	noReply shape = iota
	onePacket
	rows      // packets up to an EOF packet
	statement // a packet with two counts, and that many definitions of parameters and of columns
	cursor    // results, or only the definitions of columns if the server has opened the cursor that was asked for
	results   // OK packets, requests for files and result sets, for as long as the status says that there are more
)

// An awaited is a reply that the server owes.
type awaited struct {
	shape shape
	// isLate is set if the command has several packets, so that the reply's first is not number 1.
	isLate bool
}

// These are flags of the status in an OK or EOF packet.
const (
	statusMoreResults = 0x08
	statusCursor      = 0x40
)

// maxStatusEnd is how far into an OK packet its status can end: after the kind and two length-encoded integers.
const maxStatusEnd = 1 + 9 + 9 + 2

// errRefused stops the reading of a reply at an ERR packet.
var errRefused = errors.New("the server has refused the command")

// replies passes on what the server sends, and gives the client its turns.
func (c *conversation) replies(in *bufio.Reader, out *bufio.Writer) error {
	defer close(c.turns)
	r := replyReader{conversation: c, in: in, out: out}
	for {
		header, err := in.Peek(headerSize)
		if err != nil {
			return err
		}
		_, r.sequence = parseHeader(header)
		var a awaited
		select {
		case a = <-c.awaited:
		default:
		}
		if a.shape == noReply || r.sequence != 1 && !a.isLate {
			return r.last()
		}
		if err := r.reply(a.shape); err != nil && !errors.Is(err, errRefused) {
			return err
		}
		if err := r.giveTurn(turn{}); err != nil {
			return err
		}
	}
}

type replyReader struct {
	*conversation
	in       *bufio.Reader
	out      *bufio.Writer
	sequence byte
	start    [maxStatusEnd]byte
}

// last passes on a packet that comes out of turn, and ends the connection. A server sends one to say why it closes.
func (r *replyReader) last() error {
	header, err := r.in.Peek(headerSize)
	if err == nil {
		_, sequence := parseHeader(header)
		if _, err = passMessage(r.out, r.in, sequence); err == nil {
			err = io.EOF
		}
	}
	return err
}

// giveTurn flushes first, because the other direction writes its refusals straight to the client.
func (r *replyReader) giveTurn(t turn) error {
	if err := r.out.Flush(); err != nil {
		return err
	}
	select {
	case r.turns <- t:
		return nil
	default:
		return errOutOfOrder
	}
}

// next passes on a message. It returns its first byte, and the start of the rest. A message of several packets is always
// a row, so it has no kind.
func (r *replyReader) next() (kind byte, f fields, err error) {
	length, start, err := peekPacket(r.in, maxStatusEnd)
	if err != nil {
		return 0, f, err
	}
	if r.uploading.Load() {
		return 0, f, r.last()
	}
	f.rest = r.start[:copy(r.start[:], start)]
	if length > 0 && length < fullPacket {
		kind = f.rest[0]
	}
	if r.sequence, err = passMessage(r.out, r.in, r.sequence); err == nil && kind == kindError {
		err = errRefused
	}
	return kind, f, err
}

func (r *replyReader) reply(s shape) (err error) {
	switch s {
	case noReply:
	case onePacket:
		_, _, err = r.next()
	case rows:
		_, err = r.rows()
	case statement:
		err = r.statement()
	case results, cursor:
		for status := uint64(statusMoreResults); err == nil && status&statusMoreResults != 0; {
			status, err = r.result(s)
		}
	}
	return err
}

func (r *replyReader) statement() error {
	_, f, err := r.next()
	f.bytes(1 + 4)
	columns, parameters := f.int(2), f.int(2)
	for _, count := range []uint64{parameters, columns} {
		if err == nil && count > 0 {
			_, err = r.definitions(count)
		}
	}
	return err
}

// result passes on one result, and returns the status that ends it.
func (r *replyReader) result(s shape) (status uint64, err error) {
	kind, f, err := r.next()
	switch {
	case err != nil:
		return 0, err
	case kind == kindOK || kind == kindEOF:
		return r.status(kind, f), nil
	case kind == kindSendFile:
		r.uploading.Store(true)
		if err := r.giveTurn(turn{isFile: true, sequence: r.sequence}); err != nil {
			return 0, err
		}
		// The numbers go on from those of the file's packets.
		header, err := r.in.Peek(headerSize)
		if err == nil {
			_, r.sequence = parseHeader(header)
		}
		return statusMoreResults, err
	}
	// The rows of a cursor stay on the server until they are fetched. The flag alone doesn't tell, because a server
	// also sets it once a stored procedure or function has used a cursor of its own.
	status, err = r.definitions(f.length())
	if err != nil || s == cursor && status&(statusCursor|statusMoreResults) == statusCursor {
		return status, err
	}
	return r.rows()
}

// definitions passes on count definitions, and returns the status of the EOF packet that follows them, if one does.
func (r *replyReader) definitions(count uint64) (status uint64, err error) {
	for ; count > 0 && err == nil; count-- {
		_, _, err = r.next()
	}
	if err != nil || r.deprecateEOF {
		return 0, err
	}
	return r.rows()
}

// rows passes on messages up to an EOF packet, and returns its status.
func (r *replyReader) rows() (status uint64, err error) {
	for {
		if err := r.bufferedRows(); err != nil {
			return 0, err
		}
		if kind, f, err := r.next(); err != nil || kind == kindEOF {
			return r.status(kind, f), err
		}
	}
}

// bufferedRows passes on the rows that are whole in the buffer, in one write. It leaves any other packet to next.
func (r *replyReader) bufferedRows() error {
	rest, _ := r.in.Peek(r.in.Buffered())
	for len(rest) > headerSize {
		length, sequence := parseHeader(rest)
		if kind := rest[headerSize]; sequence != r.sequence || headerSize+length > len(rest) || kind == kindEOF || kind == kindError {
			break
		}
		rest = rest[headerSize+length:]
		r.sequence++
	}
	return database.Pass(r.out, r.in, r.in.Buffered()-len(rest))
}

// status reads the status of an OK or EOF packet. With capDeprecateEOF, an EOF packet is laid out like an OK packet.
func (r *replyReader) status(kind byte, f fields) uint64 {
	if f.bytes(1); kind == kindEOF && !r.deprecateEOF {
		f.bytes(2)
	} else {
		f.length()
		f.length()
	}
	return f.int(2)
}
