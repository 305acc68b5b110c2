package export

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/platform"
)

// errRefused makes the Exporter set a batch aside. Sent again, it would hold up all later events for good.
var errRefused = errors.New("it refuses these events as invalid")

func (x *Exporter) refusedDir() string { return filepath.Join(x.dir, "refused") }

// setAside appends a batch to its run's file of refused events.
func (x *Exporter) setAside(run string, records []audit.Record) error {
	if err := platform.MkdirPrivate(x.refusedDir()); err != nil {
		return err
	}
	path := filepath.Join(x.refusedDir(), run+linkSuffix)
	f, err := platform.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	var lines []byte
	for i := range records {
		lines = append(append(lines, records[i].Line...), '\n')
	}
	_, err = f.Write(lines)
	if err = errors.Join(err, f.Close()); err == nil && x.lastRefused != run {
		x.lastRefused = run
		x.warn(fmt.Sprintf("it refuses events of run %s as invalid, so they are set aside in %s; to send them again: postern log export --refused", run, path))
	}
	return err
}

// Requeue puts the events that were set aside back in the queue, for the next Drain.
func (x *Exporter) Requeue() error {
	files, _ := os.ReadDir(x.refusedDir())
	for _, file := range files {
		path := filepath.Join(x.refusedDir(), file.Name())
		e, err := enqueue(x.dir, path, strings.TrimSuffix(file.Name(), linkSuffix))
		if err != nil {
			return err
		}
		if err = e.advance(0); err == nil {
			// The entry may have this name already, as a link. Renaming works where links don't.
			os.Remove(e.stem + linkSuffix)
			err = os.Rename(path, e.stem+linkSuffix)
		}
		if e.close(); err != nil {
			return err
		}
	}
	return nil
}
