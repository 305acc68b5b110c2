package scrub

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

const (
	// maxFrame is the size of the largest WebSocket frame that is forwarded whole. A larger one is split into
	// fragments.
	maxFrame = 1 << 20
	// maxMessage is the size limit for a compressed gRPC message, before and after decompression.
	maxMessage = 64 << 20
)

// framesFrom scrubs the frames that a WebSocket server sends (RFC 6455). It finds a secret that spans the fragments of
// a message, and holds nothing back past the end of a message.
func (s Current) framesFrom(conn io.Reader) source {
	const fin, reserved, control, masked = 0x80, 0x70, 0x08, 0x80
	var (
		r            = bufio.NewReader(conn)
		message      = stream{set: s}
		first        byte   // of the frame being read
		left         uint64 // of its payload
		payload, out []byte
	)
	return func([]byte) ([]byte, error) {
		if left == 0 {
			var head [2]byte
			if _, err := io.ReadFull(r, head[:]); err != nil {
				return nil, err
			}
			if head[0]&reserved != 0 || head[1]&masked != 0 || head[0]&control != 0 && head[1] > 125 {
				return nil, Unreadable("it is not a plain WebSocket frame")
			}
			if first, left = head[0], uint64(head[1]); left >= 126 {
				var size [8]byte
				if _, err := io.ReadFull(r, size[6*(127-left):]); err != nil {
					return nil, cutOff(err)
				}
				left = binary.BigEndian.Uint64(size[:])
			}
		}
		n := int(min(left, maxFrame))
		payload = slices.Grow(payload[:0], n)[:n]
		if _, err := io.ReadFull(r, payload); err != nil {
			return nil, cutOff(err)
		}
		head, scrubber := first, &message
		if left -= uint64(n); left > 0 {
			head, first = first&^fin, first&fin
		} else if first&control != 0 {
			// A control frame may come between the fragments of a message, and must not get longer.
			head, scrubber = first|fin, &stream{set: s, fixed: true}
		}
		out = appendFrame(out[:0], head, scrubber.next(payload, head&fin != 0))
		return out, nil
	}
}

func appendFrame(out []byte, head byte, payload []byte) []byte {
	switch n := len(payload); {
	case n < 126:
		out = append(out, head, byte(n))
	case n < 1<<16:
		out = binary.BigEndian.AppendUint16(append(out, head, 126), uint16(n))
	default:
		out = binary.BigEndian.AppendUint64(append(out, head, 127), uint64(n))
	}
	return append(out, payload...)
}

// messagesFrom scrubs the messages of gRPC, gRPC-Web and Connect, and decompresses those that are compressed. Their
// fields are prefixed with lengths, so a replacement keeps the secret's length.
func (s Current) messagesFrom(r io.Reader, decoders []decoder) source {
	const compressed = 1
	var (
		message = stream{set: s, fixed: true}
		head    [5]byte
		rest    io.LimitedReader
	)
	return func(scratch []byte) ([]byte, error) {
		if rest.N > 0 {
			n, err := rest.Read(scratch)
			if rest.N == 0 {
				err = nil // the next read finds the end again
			}
			return message.next(scratch[:n], rest.N == 0), cutOff(err)
		}
		if _, err := io.ReadFull(r, head[:]); err != nil {
			return nil, err
		}
		rest = io.LimitedReader{R: r, N: int64(binary.BigEndian.Uint32(head[1:]))}
		if head[0]&compressed != 0 {
			if len(decoders) == 0 || rest.N > maxMessage {
				return nil, Unreadable("a message is compressed in an unknown way, or too large")
			}
			plain, err := io.ReadAll(io.LimitReader(decode(&rest, decoders), maxMessage+1))
			if err != nil || len(plain) > maxMessage || rest.N > 0 {
				return nil, Unreadable("a compressed message is damaged or too large")
			}
			head[0] &^= compressed
			rest = io.LimitedReader{R: bytes.NewReader(plain), N: int64(len(plain))}
			binary.BigEndian.PutUint32(head[1:], uint32(len(plain)))
		}
		return message.next(head[:], rest.N == 0), nil
	}
}

// cutOff turns an EOF in the middle of a frame into an error, so that it is not mistaken for the end of the reply.
func cutOff(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
