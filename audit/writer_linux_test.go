package audit_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
)

// Requests that are logged together share a system call, which a limit on the file's size cuts short.
func TestAnEventIsInTheFileExactlyIfWriteSucceeds(t *testing.T) {
	const events, padding = 200, 2000
	path := filepath.Join(t.TempDir(), "log")
	w, err := audit.Open(path, "a")
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	var usual syscall.Rlimit
	_, err = w.Write(audit.Event{Kind: audit.Run, Phase: audit.Start})
	err = cmp.Or(err, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	if err = cmp.Or(err, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: events * padding / 2, Max: usual.Max})); err != nil {
		t.Fatal(err)
	}
	var all sync.WaitGroup
	var written, wrong atomic.Int64
	for i := range events {
		all.Go(func() {
			host := fmt.Sprintf("host%d.test", i)
			_, err := w.Write(audit.Event{Kind: audit.HTTP, Decision: audit.Allow, Host: host, Path: strings.Repeat("/", padding)})
			if err == nil {
				written.Add(1)
			}
			if err == nil && !strings.Contains(read(t, path), host) {
				wrong.Add(1)
			}
		})
	}
	all.Wait()
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual); err != nil {
		t.Fatal(err)
	}
	if wrong.Load() > 0 || written.Load() == 0 || written.Load() == events {
		t.Errorf("%d of %d events were written, and %d of those were not in the file", written.Load(), events, wrong.Load())
	}
	_, err = w.Write(audit.Event{Kind: audit.Run, Phase: audit.End, Exit: new(0)})
	if n, damage := audit.Verify(strings.NewReader(read(t, path))); n != int(written.Load())+2 || cmp.Or(err, damage) != nil {
		t.Errorf("the log has %d events, after %d writes and its first and last: %v, %v", n, written.Load(), err, damage)
	}
}
