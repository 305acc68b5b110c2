// Package export sends audit logs to an OTLP collector or a syslog server.
//
// Events are read back from the log files. Each destination has a queue, which is a directory with a saved
// position for every log that is not fully sent. Nothing waits in memory, so an outage delays no request, and
// a later run sends what an earlier one could not. Each event is delivered at least once, or set aside.
package export

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

const (
	// poll is how often a growing log is checked for new events.
	poll = time.Second
	// maxPause is the longest wait between attempts during an outage.
	maxPause = 30 * time.Second
	// attemptTime is the time limit for sending one batch.
	attemptTime = 30 * time.Second
	// maxBatch is how many bytes of lines are sent at once.
	maxBatch = 256 << 10
	// shortLine is how many bytes are sent of a line that the destination refuses as too large.
	shortLine = 1 << 10
)

// A sender returns nil only if the destination has every one of the records.
type sender func(context.Context, []audit.Record) error

// errTooLarge makes the Exporter retry with smaller batches.
var errTooLarge = errors.New("it takes no request this large")

// An Exporter sends logs to one destination. It is not safe for concurrent use.
type Exporter struct {
	name  string
	dir   string
	send  sender
	warn  func(string)
	batch int

	lastRefused string // the run whose events were last set aside
}

// New returns an Exporter for an export block, without any I/O. It reports problems through warn.
func New(e policy.Export, stateDir string, places secret.Places, warn func(string)) *Exporter {
	// The queue is named after the block and not its URL, so that unsent events follow a collector that
	// moves.
	sum := sha256.Sum256([]byte(cmp.Or(e.At.Path, e.At.File) + "\x00" + e.Name))
	x := &Exporter{name: e.Name, dir: filepath.Join(stateDir, "export", fmt.Sprintf("%x", sum[:12])), batch: maxBatch}
	x.warn = func(message string) { warn(fmt.Sprintf("export %q: %s", e.Name, message)) }
	if e.OTLP != "" {
		x.send = (&otlp{Export: e, client: places.Client, token: places.Source(e.Token, false), warn: x.warn}).send
	} else {
		x.send = syslog{e.Syslog, places}.send
	}
	return x
}

// Follow queues the log of a run that has just written its first record. In the background it sends that log
// as it grows, and whatever other runs left unsent. stop waits up to grace for the rest to be sent.
func (x *Exporter) Follow(path, run string) (stop func(grace time.Duration), err error) {
	own, err := enqueue(x.dir, path, run)
	if err != nil {
		return nil, fmt.Errorf("export %q: can't queue the log: %w", x.name, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		defer own.close()
		if err := x.follow(ctx, own, ended); err != nil {
			x.warn("some events are not sent yet; they go with the next run, or with: postern log export")
		}
	}()
	return func(grace time.Duration) {
		close(ended)
		timer := time.AfterFunc(grace, cancel)
		<-done
		timer.Stop()
		cancel()
	}, nil
}

// follow returns an error if the run's own log was not fully sent.
func (x *Exporter) follow(ctx context.Context, own *entry, ended <-chan struct{}) error {
	var lastBacklog time.Time
	for pause, failing := poll, false; ; {
		select {
		case <-ended:
			_, err := x.finish(ctx, own)
			if err == nil {
				_, _ = x.Drain(ctx) // so that short runs clear a backlog too
			}
			return err
		case <-time.After(pause):
		}
		_, err := x.catchUp(ctx, own)
		if err == nil && time.Since(lastBacklog) > maxPause {
			_, err = x.Drain(ctx)
			lastBacklog = time.Now()
		}
		if err != nil && !failing && ctx.Err() == nil {
			x.warn(fmt.Sprintf("%v; events wait on disk", err))
		}
		if failing, pause = err != nil, min(2*pause, maxPause); !failing {
			pause = poll
		}
	}
}

// Drain sends what ended runs left unsent, oldest first, and returns the number of events sent.
func (x *Exporter) Drain(ctx context.Context) (sent int, err error) {
	files, _ := os.ReadDir(x.dir)
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), positionSuffix); ok {
			n, err := x.drainOne(ctx, name)
			if sent += n; err != nil {
				return sent, err
			}
		}
	}
	return sent, nil
}

// drainOne sends the rest of one queued log, unless another process holds its entry.
func (x *Exporter) drainOne(ctx context.Context, name string) (int, error) {
	e := &entry{stem: filepath.Join(x.dir, name)}
	defer e.close()
	taken, err := e.take()
	if err != nil {
		x.warn(err.Error())
	}
	if !taken {
		return 0, nil
	}
	return x.finish(ctx, e)
}

// finish sends the rest of a log that nobody writes any more, and takes it off the queue.
func (x *Exporter) finish(ctx context.Context, e *entry) (int, error) {
	sent, err := x.catchUp(ctx, e)
	if err == nil {
		e.remove()
	}
	return sent, err
}

func (x *Exporter) attempt(ctx context.Context, records []audit.Record) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTime)
	defer cancel()
	return x.send(ctx, records)
}

func (x *Exporter) catchUp(ctx context.Context, e *entry) (sent int, err error) {
	for {
		records, end, err := e.next(x.batch)
		if err != nil || end == e.Offset {
			return sent, err
		}
		if len(records) > 0 {
			err = x.attempt(ctx, records)
		}
		if errors.Is(err, errTooLarge) && len(records) > 1 {
			x.batch = int(end-e.Offset) / 2
			continue
		} else if errors.Is(err, errTooLarge) && len(records[0].Line) > shortLine {
			// Cut the line. Otherwise a sandbox could hold up all later events with one long command.
			records[0].Line, x.batch = records[0].Line[:shortLine], maxBatch
			x.warn(fmt.Sprintf("event %d of run %s is too large for it, and is cut", records[0].Seq, e.Run))
			err = x.attempt(ctx, records)
		}
		if errors.Is(err, errRefused) {
			err = x.setAside(e.Run, records)
		} else if err == nil {
			sent += len(records)
		}
		if err != nil {
			return sent, err
		}
		// If the position can't be saved, these events are merely sent twice.
		_ = e.advance(end)
		if e.caughtUp {
			return sent, nil
		}
	}
}
