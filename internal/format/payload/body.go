package payload

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

const (
	// budgetSize bounds the total size of the bodies that one Budget buffers.
	budgetSize = 32 << 20
	// piece is the unit in which a body is buffered.
	piece = 4 << 10
)

var errOverBudget = errors.New("too many bodies are being checked at once; try again")

// A Budget limits the memory of all the bodies that are buffered at once. The zero Budget is ready to use.
type Budget struct {
	used    atomic.Int64
	parsing sync.Mutex
}

// A Body is a request body that can be parsed first, and then read again from its start.
type Body struct {
	budget *Budget
	source io.ReadCloser

	mu     sync.Mutex
	pieces [][]byte // pieces holds what was read from source. All but the last are full.
	err    error    // err is the error that source ended with.
	taken  int      // taken is this body's share of the budget.
}

// Hold wraps source in a Body. The caller must call Release on it.
func (b *Budget) Hold(source io.ReadCloser) *Body { return &Body{budget: b, source: source} }

// take reserves n bytes of the budget. It fails instead of waiting, because bodies that all wait for more
// would deadlock.
func (b *Body) take(n int) error {
	if b.budget.used.Add(int64(n)) > budgetSize {
		b.budget.used.Add(-int64(n))
		return errOverBudget
	}
	b.taken += n
	return nil
}

// Release returns the body's memory to the budget. Buffered data that was not read is lost.
func (b *Body) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.pieces) > 0 {
		b.pieces, b.err = nil, io.ErrClosedPipe
	}
	b.budget.used.Add(-int64(b.taken))
	b.taken = 0
}

// Read returns the buffered data, freeing it on the way, and then the rest of the source. The body can't be
// parsed after that.
func (b *Body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	for len(b.pieces) > 0 && n < len(p) {
		copied := copy(p[n:], b.pieces[0])
		if n, b.pieces[0] = n+copied, b.pieces[0][copied:]; len(b.pieces[0]) == 0 {
			b.pieces[0], b.pieces, b.taken = nil, b.pieces[1:], b.taken-piece
			b.budget.used.Add(-piece)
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

// fromStart returns a reader of the body from its start, which buffers what it reads and fails after limit
// bytes.
func (b *Body) fromStart(limit int64) io.Reader {
	return http.MaxBytesReader(nil, io.NopCloser(&peeker{body: b}), limit)
}

// A peeker reads a Body without consuming it.
type peeker struct {
	body   *Body
	offset int
}

func (l *peeker) Read(p []byte) (int, error) {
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
