package upstream

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

const (
	// budgetSize is the most that all the copies of one Budget hold, unless that is over a quarter of the memory limit.
	budgetSize = 128 << 20
	// maxKept is the length of the longest body that is kept whole. Of a longer one, or one of unknown length, only the
	// first keptStart bytes are kept. A server usually declines a request before it has taken that much.
	maxKept, keptStart = 32 << 20, 4 << 20
	// A quarter of the budget is only for the first smallStart bytes of bodies, so that long ones can't take it all.
	smallStart = 256 << 10
	// readAhead is how much of a body is read before the connection asks for it.
	readAhead = 128 << 10
)

type piece [16 << 10]byte

const pieceSize = int64(len(piece{}))

var pieces = sync.Pool{New: func() any { return new(piece) }}

// A Budget limits the memory of the bodies that are kept for another try. The zero Budget is ready to use.
type Budget struct {
	used atomic.Int64
	size int64
	once sync.Once
}

// take claims one more piece for a body that has held bytes. It never waits.
func (b *Budget) take(held int64) bool {
	b.once.Do(func() { b.size = min(budgetSize, debug.SetMemoryLimit(-1)/4) })
	most := b.size
	if held >= smallStart {
		most -= most / 4
	}
	if b.used.Add(pieceSize) > most {
		b.used.Add(-pieceSize)
		return false
	}
	return true
}

// A replay passes a request's body on as it arrives, and keeps a copy until the server answers. It reads the body on
// a goroutine of its own, because net/http reports the end of an HTTP/2 stream only once its Read has returned, and
// the client may have nothing to send.
type replay struct {
	source io.ReadCloser
	budget *Budget
	// The source fills in trailer as it ends, which may be during another try. So each try has a copy of announced.
	trailer, announced http.Header

	mu         sync.Mutex
	changed    sync.Cond
	pieces     []*piece // all but the last are full
	start, end int64    // the offsets in the body of what pieces hold
	err        error    // what source has ended with
	filling    bool
	reader     *replayReader // the latest
	limit      int64         // the most that may be kept, or 0 once the copy has been given up
	taken      int64         // from the budget
	settled    bool
	closing    sync.Once
}

func newReplay(r *http.Request, budget *Budget) *replay {
	p := &replay{source: r.Body, budget: budget, trailer: r.Trailer, announced: r.Trailer.Clone(), limit: keptStart}
	if 0 < r.ContentLength && r.ContentLength <= maxKept {
		p.limit = r.ContentLength
	}
	p.changed.L = &p.mu
	return p
}

// rewind returns a copy of r whose body begins again, or nil if its start is gone. Earlier readers fail from now on.
func (p *replay) rewind(r *http.Request) *http.Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.start > 0 {
		return nil
	}
	if p.reader != nil {
		p.reader.close()
	}
	p.reader = &replayReader{replay: p, ownTrailer: p.announced.Clone(), progress: progress{done: make(chan struct{})}}
	out := *r
	out.Body, out.Trailer = p.reader, p.reader.ownTrailer
	return &out
}

// settle says that there will be no other try.
func (p *replay) settle() {
	p.mu.Lock()
	p.settled = true
	p.giveUp()
	p.mu.Unlock()
	p.closeIfDone()
}

// closeIfDone closes the source once nothing will read it any more.
func (p *replay) closeIfDone() {
	p.mu.Lock()
	done := p.settled && p.reader.closed
	if p.mu.Unlock(); done {
		p.closing.Do(func() { p.source.Close() })
	}
}

// giveUp stops keeping what has been sent. The caller must hold the mutex.
func (p *replay) giveUp() {
	p.budget.used.Add(-p.taken)
	p.limit, p.taken = 0, 0
	p.trim()
}

// trim frees the pieces that have been sent and are not kept. The caller must hold the mutex.
func (p *replay) trim() {
	for at := p.reader.sent.Load(); p.limit == 0 && len(p.pieces) > 0 && (at >= p.start+pieceSize || at == p.end && p.err != nil); {
		pieces.Put(p.pieces[0])
		p.pieces[0], p.pieces, p.start = nil, p.pieces[1:], p.start+pieceSize
	}
}

// fill reads the source until it is far enough ahead of the reader.
func (p *replay) fill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.err == nil && !p.reader.closed && p.end-p.reader.sent.Load() < readAhead {
		if p.end == p.start+int64(len(p.pieces))*pieceSize {
			if p.limit > 0 && p.end <= p.limit && p.budget.take(p.taken) {
				p.taken += pieceSize
			} else {
				p.giveUp()
			}
			p.pieces = append(p.pieces, pieces.Get().(*piece))
		}
		room := p.pieces[len(p.pieces)-1][p.end%pieceSize:]
		p.mu.Unlock()
		n, err := p.source.Read(room)
		if err != nil && !errors.Is(err, io.EOF) {
			err = uploadError{err}
		}
		p.mu.Lock()
		p.end, p.err = p.end+int64(n), err
		p.changed.Broadcast()
	}
	p.filling = false
}

// A replayReader is the body of one try. Close interrupts a Read.
type replayReader struct {
	*replay
	progress
	ownTrailer http.Header
	closed     bool
}

func (r *replayReader) Read(b []byte) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	at := r.sent.Load()
	for !r.closed && at == r.end && r.err == nil {
		if !r.filling {
			r.filling = true
			go r.fill()
		}
		r.changed.Wait()
	}
	if r.closed {
		return 0, http.ErrBodyReadAfterClose
	}
	for n < len(b) && at < r.end {
		from := r.pieces[(at-r.start)/pieceSize][at%pieceSize:]
		copied := copy(b[n:], from[:min(int64(len(from)), r.end-at)])
		n, at = n+copied, at+int64(copied)
	}
	r.sent.Store(at)
	if r.trim(); at < r.end {
		return n, nil
	} else if r.err != nil && r.ownTrailer != nil {
		maps.Copy(r.ownTrailer, r.trailer)
	}
	return n, r.err
}

// surelySent reports whether the whole body has been read, and is too short for flow control to hold any of it back.
func (r *replayReader) surelySent() bool {
	const initialWindow = 1<<16 - 1
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err != nil && r.sent.Load() == r.end && r.end <= initialWindow
}

func (r *replayReader) Close() error {
	r.mu.Lock()
	r.close()
	r.mu.Unlock()
	r.closeIfDone()
	return nil
}

func (r *replayReader) close() {
	if !r.closed {
		r.closed = true
		close(r.done)
		r.changed.Broadcast()
	}
}
