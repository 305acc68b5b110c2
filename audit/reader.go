package audit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
)

const (
	// maxLine is the size limit of a line. It is well above the longest that a Writer produces.
	maxLine = 1 << 20
	// readBuffer is small, because listing runs opens thousands of short logs.
	readBuffer = 16 << 10
)

// A Record is an event and the line that it was read from.
type Record struct {
	Event
	Number int    // the line number, starting at 1
	Line   []byte // without its newline; valid until the next record is read
}

// A DamageError says what is wrong with a line of a log.
type DamageError struct {
	Line    int
	Problem string
}

func (e *DamageError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Problem) }

// Read yields the records of a log. For a line that is not a valid event it yields a *DamageError and
// continues. It stops after any other error.
//
// An event's strings stay valid, but they share one copy of their line and keep it in memory. Clone them if
// you keep many.
func Read(r io.Reader) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		in := bufio.NewReaderSize(r, readBuffer)
		for number := 1; ; number++ {
			line, err := readLine(in)
			whole := err == nil
			if !whole && !errors.Is(err, io.EOF) {
				yield(Record{}, err)
				return
			} else if !whole && len(line) == 0 {
				return
			}
			rec := Record{Number: number, Line: line}
			if err := rec.parse(whole); !yield(rec, err) {
				return
			}
		}
	}
}

// readLine returns the next line without its newline. A line over the size limit is skipped and
// returned as empty. Text after the last newline comes with the error that ended the input.
func readLine(in *bufio.Reader) ([]byte, error) {
	line, err := in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		line = bytes.Clone(line)
	}
	for errors.Is(err, bufio.ErrBufferFull) {
		var more []byte
		if more, err = in.ReadSlice('\n'); len(line) < maxLine {
			line = append(line, more...)
		}
	}
	if line = bytes.TrimSuffix(line, []byte("\n")); len(line) < maxLine {
		return slices.Clip(line), err
	} else if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return nil, err
}

func (r *Record) parse(whole bool) error {
	err := decode(r.Line, &r.Event)
	switch {
	case r.V > version:
		return &DamageError{r.Number, fmt.Sprintf("it has format %d, which needs a newer postern", r.V)}
	case err != nil && !whole:
		return &DamageError{r.Number, "it is cut short"}
	case err != nil || r.V < 1 || r.Kind == "":
		return &DamageError{r.Number, "it is not a postern event"}
	}
	return nil
}
