package scrub

import (
	"errors"
	"io"
)

// Current returns the latest set of secrets. It is called for each piece of a reply, because a long reply may contain a
// secret that was issued after it began.
type Current func() *Set

func (s *Set) itself() *Set { return s }

// A stream scrubs data that comes in pieces.
type stream struct {
	set Current
	// fixed is set if the data's length must not change. The placeholder is then cut or padded to the secret's length.
	fixed bool

	held, in, out []byte
}

// next scrubs a piece, and returns the bytes that can be forwarded now. They are valid until the next call. After a
// final piece the stream can be used again.
func (s *stream) next(data []byte, final bool) []byte {
	if len(s.held) > 0 {
		s.in = append(append(s.in[:0], s.held...), data...)
		data = s.in
	}
	set := s.set()
	f := set.first(data, final)
	out := data[:f.at]
	if f.length > 0 {
		for s.out = append(s.out[:0], out...); f.length > 0; s.out = append(s.out, data[:f.at]...) {
			s.replace(f)
			data = data[f.at+f.length:]
			f = set.first(data, final)
		}
		out = s.out
	}
	s.held = append(s.held[:0], data[f.at:]...)
	return out
}

func (s *stream) replace(f find) {
	end := len(s.out) + f.length
	if s.out = append(s.out, f.placeholder...); s.fixed {
		for s.out = s.out[:min(len(s.out), end)]; len(s.out) < end; {
			s.out = append(s.out, 'x')
		}
	}
}

// String returns text with each secret replaced.
func (s *Set) String(text string) string { return s.text(text, false) }

func (s *Set) text(text string, fixed bool) string {
	if len(text) < MinLength || s.first([]byte(text), true).length == 0 {
		return text
	}
	return string((&stream{set: s.itself, fixed: fixed}).next([]byte(text), true))
}

// A source returns the next piece of output, for which it may use scratch.
type source func(scratch []byte) ([]byte, error)

// A reader adapts a source to io.Reader.
type reader struct {
	more  source
	ready []byte
	err   error
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		r.ready, r.err = r.more(p)
	}
	n := copy(p, r.ready)
	if r.ready = r.ready[n:]; len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}

// bytesFrom scrubs unframed data. If r fails, the bytes that were held back are dropped.
func (s *stream) bytesFrom(r io.Reader) source {
	return func(scratch []byte) ([]byte, error) {
		n, err := r.Read(scratch)
		return s.next(scratch[:n], errors.Is(err, io.EOF)), err
	}
}
