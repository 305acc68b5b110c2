package payload

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
)

const (
	// roomSize bounds what the bodies in one Room hold together.
	roomSize = 32 << 20
	// piece is how much of a body is held at a time.
	piece = 4 << 10
)

var errCrowded = errors.New("too many bodies are being checked at once; try again")

// A Room bounds the memory of the bodies that are held at once. The zero Room is empty.
type Room struct {
	used    atomic.Int64
	parsing sync.Mutex
}

// A Body is a request's body that can be looked into, and then read from its start.
type Body struct {
	room   *Room
	source io.ReadCloser

	mu     sync.Mutex
	pieces [][]byte // read from source; all but the last are full
	err    error    // that source ended with
	taken  int      // of the room
}

// Hold returns source as a Body, which must be released.
func (r *Room) Hold(source io.ReadCloser) *Body { return &Body{room: r, source: source} }

// take fails rather than wait: bodies that each wait for more would never end.
func (b *Body) take(n int) error {
	if b.room.used.Add(int64(n)) > roomSize {
		b.room.used.Add(-int64(n))
		return errCrowded
	}
	b.taken += n
	return nil
}

// Release gives back the room. What was held and is not yet read is lost.
func (b *Body) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.pieces) > 0 {
		b.pieces, b.err = nil, io.ErrClosedPipe
	}
	b.room.used.Add(-int64(b.taken))
	b.taken = 0
}

// Read returns what was held, letting go of it, and then the rest. There is no looking into the body after that.
func (b *Body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	for len(b.pieces) > 0 && n < len(p) {
		copied := copy(p[n:], b.pieces[0])
		if n, b.pieces[0] = n+copied, b.pieces[0][copied:]; len(b.pieces[0]) == 0 {
			b.pieces[0], b.pieces, b.taken = nil, b.pieces[1:], b.taken-piece
			b.room.used.Add(-piece)
		}
	}
	if len(b.pieces) == 0 {
		err = b.err
	}
	b.mu.Unlock()
	if n > 0 || err != nil || len(p) == 0 {
		return n, err
	}
	return b.source.Read(p)
}

// Close closes the source.
func (b *Body) Close() error { return b.source.Close() }

// fromStart returns a look at the body, which fails past limit bytes.
func (b *Body) fromStart(limit int) io.Reader { return &bounded{&look{body: b}, limit, limit} }

// A look reads a Body, and leaves what it has read there.
type look struct {
	body   *Body
	offset int
}

func (l *look) Read(p []byte) (int, error) {
	b, i, at := l.body, l.offset/piece, l.offset%piece
	if i == len(b.pieces) || at == len(b.pieces[i]) {
		if b.err != nil {
			return 0, b.err
		}
		if i == len(b.pieces) {
			if err := b.take(piece); err != nil {
				return 0, err
			}
			b.pieces = append(b.pieces, make([]byte, 0, piece))
		}
		var n int
		n, b.err = b.source.Read(b.pieces[i][at:piece])
		b.pieces[i] = b.pieces[i][:at+n]
	}
	n := copy(p, b.pieces[i][at:])
	l.offset += n
	return n, nil
}

// tooLong is the limit that a body has passed.
type tooLong int

func (limit tooLong) Error() string {
	return fmt.Sprintf("what must be read of it is over %d MiB", limit>>20)
}

// bounded is io.LimitedReader, but with an error in place of an early end.
type bounded struct {
	io.Reader
	left, limit int
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p[:min(len(p), b.left+1)])
	if n > b.left {
		b.left = -1
		return 0, tooLong(b.limit)
	}
	b.left -= n
	return n, err
}
