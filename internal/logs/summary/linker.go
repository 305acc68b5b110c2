package summary

import "github.com/postern/postern/audit"

const (
	// window is how many decisions a linker remembers. An event that refers to an older one stands alone.
	window = 4096
	// guessWindow is how many events before a request guessCarrier looks for its connection.
	guessWindow = 256
)

// A linker joins events to the earlier decisions that they refer to. The caller stores a value for
// a decision, and gets it back once: from match, or else through expire.
type linker[T any] struct {
	expire func(T) // may be nil

	run     string
	ring    []link[T] // grows to window entries
	next    int       // the position in ring to write next
	bySeq   map[uint64]int
	hasConn bool // the run's writer sets Event.Conn, so there is no need to guess
}

type link[T any] struct {
	seq    uint64 // 0 once the value has been handed back
	value  T
	tunnel endpoint // set for a connection that is not inspected
}

type endpoint struct {
	door audit.Door
	host string
	port uint16
}

// remember stores a value for the decision e. It reports false if e has no number to be referred to by.
func (l *linker[T]) remember(e *audit.Event, value T) bool {
	if e.Seq == 0 {
		return false
	} else if len(l.bySeq) == 0 {
		l.ring, l.next = l.ring[:0], 0
	}
	if l.bySeq == nil {
		l.bySeq = map[uint64]int{}
	}
	if l.next == len(l.ring) {
		l.ring = append(l.ring, link[T]{})
	}
	l.drop(l.ring[l.next].seq)
	l.drop(e.Seq) // only a damaged log repeats a number
	l.ring[l.next], l.bySeq[e.Seq] = link[T]{seq: e.Seq, value: value}, l.next
	if e.Kind == audit.Connect && !e.Inspect && e.Decision != audit.Ask {
		l.ring[l.next].tunnel = endpoint{e.Door, e.Host, e.Port}
	}
	l.next = (l.next + 1) % window
	return true
}

// match must see every event, in order. It returns the values of the decision that e follows from,
// and of the connection that carried e if e is a request. Either is the zero value if there is none.
func (l *linker[T]) match(e *audit.Event) (cause, carrier T) {
	if e.Run != l.run || e.Phase == audit.Start {
		l.flush()
		l.run, l.hasConn = e.Run, false
	}
	if e.Kind == audit.Connect || e.Kind == audit.HTTP || e.Kind == audit.Result {
		cause, _ = l.take(e.Of)
	}
	if e.Conn != 0 {
		carrier, _ = l.take(e.Conn)
		l.hasConn = true
	} else if !l.hasConn && e.Kind == audit.HTTP && !e.Inspect && e.Of == 0 {
		carrier, _ = l.take(l.guessCarrier(e))
	}
	return cause, carrier
}

// guessCarrier is for logs that were written before Event.Conn existed. It returns the latest open
// connection through the same door to the same target as the request e, or 0.
func (l *linker[T]) guessCarrier(e *audit.Event) uint64 {
	want := endpoint{e.Door, e.Host, e.Port}
	for back := range min(len(l.ring), guessWindow) {
		at := &l.ring[(l.next-1-back+len(l.ring))%len(l.ring)]
		if at.seq != 0 && e.Seq-at.seq < guessWindow && at.tunnel == want {
			return at.seq
		}
	}
	return 0
}

func (l *linker[T]) take(seq uint64) (value T, ok bool) {
	if seq == 0 {
		return value, false
	}
	i, ok := l.bySeq[seq]
	if ok {
		value, l.ring[i] = l.ring[i].value, link[T]{}
		delete(l.bySeq, seq)
	}
	return value, ok
}

func (l *linker[T]) drop(seq uint64) {
	if value, ok := l.take(seq); ok && l.expire != nil {
		l.expire(value)
	}
}

// flush expires every value, oldest first.
func (l *linker[T]) flush() {
	for i := range l.ring {
		l.drop(l.ring[(l.next+i)%len(l.ring)].seq)
	}
	l.ring, l.next = l.ring[:0], 0
}
