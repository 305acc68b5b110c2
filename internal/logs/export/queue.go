package export

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/platform"
)

const (
	positionVersion = 1
	positionSuffix  = ".position"
	// A hard link with this suffix keeps a log's contents until they are sent, even if the log is pruned.
	linkSuffix = ".jsonl"
	// maxLine is above the longest line of a log.
	maxLine = 1 << 20
)

// A position records how much of one run's log has been sent.
type position struct {
	V      int    `json:"v"`
	Run    string `json:"run"`
	Log    string `json:"log"`
	Offset int64  `json:"offset"` // the offset of the first byte that is not sent yet
}

// An entry is a position whose file this process has locked. A run holds the lock on its own entry until it
// ends, so any other entry that can be locked belongs to an ended run.
type entry struct {
	position
	stem      string // the path of its files, without their suffixes
	file, log *os.File
	caughtUp  bool // next reached the end of the log
}

// enqueue adds a run to the queue. It starts at the log's last line, because the file may hold earlier runs.
func enqueue(dir, path, run string) (e *entry, err error) {
	if err := platform.MkdirPrivate(dir); err != nil {
		return nil, err
	}
	e = &entry{position: position{V: positionVersion, Run: run, Log: path}}
	e.stem = filepath.Join(dir, time.Now().UTC().Format("20060102T150405.000000Z-")+run)
	if e.log, err = openLog(path); err == nil {
		e.Offset, err = lastLineStart(e.log)
	}
	if err == nil {
		// Write and lock the file under a temporary name, so that no other process sees it empty or unlocked.
		e.file, err = platform.OpenFile(e.stem, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if err == nil {
		err = errors.Join(platform.TryLock(e.file), e.advance(e.Offset))
	}
	if err == nil {
		err = os.Rename(e.stem, e.stem+positionSuffix)
	}
	if err != nil {
		os.Remove(e.stem)
		e.close()
		return nil, err
	}
	_ = os.Link(path, e.stem+linkSuffix) // this fails across file systems, but pruning doesn't reach there either
	return e, nil
}

func openLog(path string) (*os.File, error) { return platform.OpenFile(path, os.O_RDONLY, 0) }

func lastLineStart(f *os.File) (int64, error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	tail := make([]byte, min(size, maxLine))
	start := size - int64(len(tail))
	_, err = f.ReadAt(tail, start)
	return start + int64(bytes.LastIndexByte(bytes.TrimSuffix(tail, []byte("\n")), '\n')+1), err
}

// take locks and opens the entry. It reports false if another process holds it, or it can't be sent.
func (e *entry) take() (taken bool, err error) {
	path := e.stem + positionSuffix
	if e.file, err = platform.OpenFile(path, os.O_RDWR, 0); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	// Another process is sending it, or has just finished.
	if errors.Is(platform.TryLock(e.file), platform.ErrLocked) || !exists(path) {
		return false, nil
	}
	switch err := json.NewDecoder(e.file).Decode(&e.position); {
	case e.V > positionVersion:
		return false, fmt.Errorf("%s has format %d, which needs a newer postern", path, e.V)
	case err != nil || e.Offset < 0:
		// The position is damaged, as after a power cut. Sending the whole run again is better than losing
		// it.
		_, run, _ := strings.Cut(filepath.Base(e.stem), "-")
		e.position = position{V: positionVersion, Run: run}
	}
	if e.log, err = openLog(e.stem + linkSuffix); err != nil {
		e.log, err = openLog(e.Log)
	}
	if errors.Is(err, fs.ErrNotExist) {
		e.remove()
		return false, fmt.Errorf("the log of run %s was deleted before it was sent", e.Run)
	}
	return err == nil, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// next reads about limit bytes of complete lines. It returns this run's records among them, and the offset
// after them.
func (e *entry) next(limit int) (records []audit.Record, end int64, err error) {
	in := bufio.NewReader(io.NewSectionReader(e.log, e.Offset, math.MaxInt64-e.Offset))
	var lines []byte
	for e.caughtUp = false; !e.caughtUp && (lines == nil || len(lines) < limit); {
		line, err := in.ReadBytes('\n')
		if e.caughtUp = errors.Is(err, io.EOF); err == nil {
			lines = append(lines, line...)
		} else if !e.caughtUp {
			return nil, 0, err
		}
	}
	for r, err := range audit.Read(bytes.NewReader(lines)) {
		// Skip damaged lines, and the events of other runs, which have their own entries.
		if err == nil && r.Run == e.Run {
			r.Line = bytes.Clone(r.Line)
			records = append(records, r)
		}
	}
	return records, e.Offset + int64(len(lines)), nil
}

// advance saves the offset in one small write, which is atomic even if the process is killed.
func (e *entry) advance(offset int64) error {
	e.Offset = offset
	text, err := json.Marshal(e.position)
	if err == nil {
		_, err = e.file.WriteAt(append(text, '\n'), 0)
	}
	return err
}

func (e *entry) remove() {
	os.Remove(e.stem + positionSuffix)
	os.Remove(e.stem + linkSuffix)
}

func (e *entry) close() {
	e.file.Close()
	e.log.Close()
}
