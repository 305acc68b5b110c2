package logdir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/postern/postern/audit"
)

// A Tail reads a growing log a piece at a time. It keeps no file open between calls.
type Tail struct {
	Path string

	offset int64
	lines  int
}

// Read is like audit.Read, for the lines added since the last call. Unless final is true, a line that has no
// newline yet is left for the next call.
func (t *Tail) Read(final bool) iter.Seq2[audit.Record, error] {
	return func(yield func(audit.Record, error) bool) {
		f, err := open(t.Path)
		if err != nil {
			yield(audit.Record{}, err)
			return
		}
		defer f.Close()
		end, err := t.end(f, final)
		if err != nil {
			yield(audit.Record{}, err)
			return
		}
		news, before := io.NewSectionReader(f, t.offset, end-t.offset), t.lines
		t.offset = end
		for rec, err := range audit.Read(news) {
			rec.Number += before
			t.lines = rec.Number
			if damage, ok := errors.AsType[*audit.DamageError](err); ok {
				damage.Line = rec.Number
			}
			if !yield(rec, err) {
				return
			}
		}
	}
}

// end returns the offset up to which this call should read.
func (t *Tail) end(f *os.File, final bool) (int64, error) {
	info, err := f.Stat()
	switch {
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, fmt.Errorf("%s is not a regular file, so it can't be followed", t.Path)
	case info.Size() < t.offset:
		return 0, fmt.Errorf("%s was cut or replaced while it was being followed", t.Path)
	case final:
		return info.Size(), nil
	}
	var buf [4096]byte
	for end := info.Size(); end > t.offset; {
		from := max(t.offset, end-int64(len(buf)))
		// The file may have shrunk, because a writer removes a partial line when the disk is full.
		n, err := f.ReadAt(buf[:end-from], from)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if i := bytes.LastIndexByte(buf[:n], '\n'); i >= 0 {
			return from + int64(i) + 1, nil
		}
		end = from
	}
	return t.offset, nil
}
