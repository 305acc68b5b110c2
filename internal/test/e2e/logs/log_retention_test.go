//go:build linux

package logs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/logs/logdir"
)

func TestShortRunsPruneOldLogs(t *testing.T) {
	w := newReader(t)
	w.Policy("audit {\nmax_age = \"unlimited\"\n}")
	going := w.Start(w.Sandboxed("echo going; read _"))
	going.Expect("going")
	busy := listRuns(w)[0]
	dir := filepath.Dir(busy.File)
	var old []string // the newest first: a kilobyte an hour
	for i := range 1000 {
		when := time.Now().Add(-time.Duration(i+1)*time.Hour + 30*time.Minute)
		path := filepath.Join(dir, fmt.Sprintf("%s-old%d.jsonl", when.UTC().Format("20060102T150405.000000Z"), i))
		w.Write(path, strings.Repeat("x", 1000))
		w.Must(os.Chtimes(path, when, when))
		old = append(old, path)
	}
	notes := filepath.Join(dir, "notes.jsonl")
	w.Write(notes, "mine")
	left := func() (n int) {
		logs, err := logdir.List(dir)
		w.Must(err)
		for _, log := range logs {
			if strings.HasPrefix(log.Run, "old") {
				n++
			}
		}
		return n
	}
	pruneTo := func(limit string, want int) {
		w.Policy("audit {\n" + limit + "\n}")
		w.Eventually(fmt.Sprintf("%s leaves %d old logs", limit, want), func() bool {
			w.Postern("run", "true").Succeeds()
			return left() == want
		})
	}
	pruneTo(`max_age = "unlimited"`, 1000)
	pruneTo(`max_age = "10d"`, 240)
	w.Read(old[239])
	pruneTo(`max_size = "1kB"`, 0)

	w.Read(notes)
	going.Proceed()
	going.Wait().Succeeds()
	w.Postern("log", "verify", "--file", busy.File).Succeeds()
}
