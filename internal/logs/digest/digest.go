// Package digest keeps, in bounded memory, what the page shows of a log of any
// size: sums, and a sparse index for paging. It reads in the background.
package digest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/postern/postern/audit"
)

const (
	// readSize holds the longest line that a log may have.
	readSize = 1 << 20
	// grace is how long a caller waits for the reading: enough for what a live run adds.
	grace = 30 * time.Millisecond
)

// A Log is safe for concurrent use.
type Log struct {
	file *os.File
	buf  []byte // the reading goroutine's

	mu       sync.Mutex
	caughtUp chan struct{} // nil unless a goroutine is reading; closed when that ends
	err      error
	index    index
	sums     *sums
}

// Open returns a Log of which nothing is read yet.
func Open(path string) (*Log, error) {
	// Opening a FIFO would wait, and it can't be read twice.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &Log{file: f, buf: make([]byte, readSize), sums: newSums()}, nil
}

// Close ends the reading.
func (l *Log) Close() { l.file.Close() }

// Refresh has the rest of the file read, and returns once that is done or has taken a moment.
func (l *Log) Refresh() {
	l.mu.Lock()
	if l.caughtUp == nil {
		l.caughtUp = make(chan struct{})
		go l.catchUp()
	}
	done := l.caughtUp
	l.mu.Unlock()
	select {
	case <-done:
	case <-time.After(grace):
	}
}

func (l *Log) catchUp() {
	more, err := true, error(nil)
	for more && err == nil {
		more, err = l.advance()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.caughtUp)
	l.caughtUp, l.err = nil, err
}

// advance takes in the next whole lines. A last line with no end may still be in the making.
func (l *Log) advance() (more bool, err error) {
	info, err := l.file.Stat()
	if err != nil {
		return false, err
	}
	l.mu.Lock()
	if info.Size() < l.index.size() {
		l.index, l.sums = nil, newSums()
	}
	offset := l.index.size()
	l.mu.Unlock()

	n, err := l.file.ReadAt(l.buf, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	data, more := l.buf[:n], n == len(l.buf)
	if end := bytes.LastIndexByte(data, '\n') + 1; end > 0 || !more {
		data = data[:end]
	}
	if len(data) == 0 {
		return false, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.index.extend(len(data))
	for rec, err := range audit.Read(bytes.NewReader(data)) {
		if err == nil {
			c.topics |= topicsOf(&rec.Event)
			l.sums.add(&rec.Event)
		}
	}
	c.lines += bytes.Count(data, []byte("\n"))
	return more, nil
}

// A Summary is what has been read of a log so far.
type Summary struct {
	Events, Damaged int
	Progress        float64 // 1 when no more than a moment's reading is left
	Err             error   // that ended the reading

	Start, End  audit.Event // of the last run; zero if there is none
	Last        time.Time
	Reloaded    time.Time // when the run last took a changed policy
	Total       Counts
	Sent        int64
	Received    int64
	Traffic     Traffic
	Groups      []Group // the most recent ones, the newest first
	MoreGroups  bool
	Credentials []Credential
}

// Summary returns a copy, with at most maxGroups groups.
func (l *Log) Summary(maxGroups int) Summary {
	info, err := l.file.Stat()
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.sums.summary(maxGroups)
	s.Damaged, s.Progress, s.Err = max(0, l.index.lines()-s.Events), 1, l.err
	if read := l.index.size(); err == nil && l.caughtUp != nil && (read == 0 && info.Size() > 0 || info.Size()-read > readSize) {
		s.Progress = float64(read) / float64(info.Size())
	}
	return s
}

// Group returns the group with an ID, unless it has made room for others.
func (l *Log) Group(id int) (Group, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sums.groups.find(id)
}
