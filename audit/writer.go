package audit

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/util/platform"
)

// maxText is the size limit in bytes of each field whose text a client chooses.
const maxText = 2048

// maxCommand is the size limit in bytes of a command line, and of the list of grants.
const maxCommand = 64 << 10

// A Writer appends the events of one run to a file. It is safe for concurrent use.
type Writer struct {
	run string
	now func() time.Time

	mu      sync.Mutex
	file    *os.File
	size    int64 // the total size of the complete lines in the file
	link          // after those lines
	encoder encoder
	batch   *batch // nil unless lines wait to be written
	lines   []byte // the batch's
	closed  error  // why nothing more can be written
}

// A link is a place in the hash chain: the sequence number and the hash of the line before it.
type link struct {
	seq  uint64
	prev string
}

// A batch is the lines that are written with one system call.
type batch struct {
	link       // after its last line; once it is flushed, after the last that reached the file
	err  error // why the others did not
}

// NewRunID returns a random ID to pass to Open.
func NewRunID() string { return strings.ToLower(rand.Text()[:8]) }

// Open returns a Writer for a run, and sets the file's mode to 0600. It appends to an existing log, and
// refuses any other file that is not empty.
func Open(path, run string) (*Writer, error) {
	f, err := platform.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	w := &Writer{run: run, now: time.Now, file: f}
	if err := w.lockAndResume(); err != nil {
		f.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return w, nil
}

// lockAndResume locks the file, and continues the hash chain if the file already holds a log.
func (w *Writer) lockAndResume() error {
	info, err := w.file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errors.New("a log must be a regular file")
	}
	if errors.Is(platform.TryLock(w.file), platform.ErrLocked) {
		return errors.New("another postern is writing to this log")
	}
	if w.size, err = w.file.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	if w.size > 0 {
		if err := w.resume(); err != nil {
			return err
		}
	}
	if info.Mode().Perm() != 0o600 {
		return platform.Chmod(w.file, 0o600)
	}
	return nil
}

func (w *Writer) resume() error {
	head := make([]byte, len(`{"v":`))
	if _, err := w.file.ReadAt(head, 0); err != nil || string(head) != `{"v":` {
		return errors.New("the file exists and is not a postern log")
	}
	tail := make([]byte, min(w.size, maxLine))
	if _, err := w.file.ReadAt(tail, w.size-int64(len(tail))); err != nil {
		return err
	}
	tail, whole := bytes.CutSuffix(tail, []byte("\n"))
	w.prev = hashLine(tail[bytes.LastIndexByte(tail, '\n')+1:])
	if whole {
		return nil
	}
	// An incomplete last line stays as evidence. End it, so that it doesn't damage the next event.
	w.size++
	_, err := w.file.WriteString("\n")
	return err
}

// Write appends e and returns its sequence number. When it returns, the line is in the file, though not
// synced to disk. After an error the caller must not do what e describes. A later Write may succeed.
func (w *Writer) Write(e Event) (uint64, error) {
	for _, text := range []*string{&e.Host, &e.Method, &e.Path, &e.Message, &e.By, &e.Dir} {
		*text = clip(*text, maxText)
	}
	e.Command, e.Args, e.Grants = clipCommand(e.Command), clipCommand(e.Args), clipCommand(e.Grants)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed != nil {
		return 0, w.closed
	}
	b := w.add(&e)
	if e.Kind == HTTP && !e.Blocked() || e.Kind == Result {
		// Other requests that are ready to run add their lines meanwhile, and all share one system call.
		w.mu.Unlock()
		runtime.Gosched()
		w.mu.Lock()
	}
	if w.batch == b {
		w.flush()
	}
	if e.Seq > b.seq {
		return 0, b.err
	}
	if e.Kind == Run && e.Phase == End {
		w.closed = errors.New("the run has ended")
	}
	return e.Seq, nil
}

// add numbers e, and puts its line in the batch that is not yet written.
func (w *Writer) add(e *Event) *batch {
	if w.batch == nil {
		w.batch, w.lines = &batch{link: w.link}, w.lines[:0]
	}
	e.V, e.Run, e.Seq, e.Prev = version, w.run, w.batch.seq+1, w.batch.prev
	line := w.encoder.encode(e, w.now())
	w.lines, w.batch.link = append(w.lines, line...), link{e.Seq, hashLine(line[:len(line)-1])}
	return w.batch
}

// flush writes the batch. If that fails part of the way, the whole lines stay, as a reader may have seen them.
func (w *Writer) flush() {
	b := w.batch
	n, err := w.file.Write(w.lines)
	if err != nil {
		b.link, b.err = w.link, err
		for line := range bytes.Lines(w.lines[:n]) {
			if text, whole := bytes.CutSuffix(line, []byte("\n")); whole {
				b.link = link{b.seq + 1, hashLine(text)}
			}
		}
	}
	whole := bytes.LastIndexByte(w.lines[:n], '\n') + 1
	w.batch, w.link, w.size = nil, b.link, w.size+int64(whole)
	if whole < n && w.removePartialLine() != nil {
		w.closed = err
	}
}

// removePartialLine removes a line that was only partly written.
func (w *Writer) removePartialLine() error {
	if runtime.GOOS == "windows" {
		return os.Truncate(w.file.Name(), w.size) // Windows can't truncate through a handle that is open for appending
	}
	return w.file.Truncate(w.size)
}

// Close closes the file.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.batch != nil {
		w.flush()
	}
	w.closed = os.ErrClosed
	return w.file.Close()
}

func hashLine(line []byte) string {
	sum := sha256.Sum256(line)
	var digits [2 * sha256.Size]byte
	hex.Encode(digits[:], sum[:])
	return string(digits[:])
}

func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}

func clipCommand(args []string) []string {
	room := maxCommand
	for i, arg := range args {
		if len(arg) >= room {
			return append(slices.Clone(args[:i]), clip(arg+" ", room))
		}
		room -= len(arg) + 1
	}
	return args
}
