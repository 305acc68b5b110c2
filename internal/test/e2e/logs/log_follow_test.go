//go:build linux

package logs

import (
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// skipTo reads stdout up to a line with text in it.
func skipTo(p *e2e.Process, text string) {
	p.Helper()
	for {
		if line, err := p.Stdout.ReadString('\n'); strings.Contains(line, text) {
			return
		} else if err != nil {
			p.Fatalf("the output ended before %q: %s", text, p.Wait().Stderr)
		}
	}
}

func TestLogFollowGoesOnWithEachRun(t *testing.T) {
	w := newReader(t)
	follower := w.Start(w.Command("sh", "-c", "exec "+e2e.Binary()+" log --follow --blocked 2>&1"))
	follower.Expect("postern: waiting for a run in this workspace")
	first := w.Start(w.Sandboxed("curl -fs https://a.test/; read _; curl -fs https://c.test/"))
	skipTo(follower, "postern allow a.test")
	w.Inside("curl -fs https://b.test/")
	skipTo(follower, "postern allow b.test")

	// One that starts now takes the last run, and the earlier one that is still going.
	late := w.Start(w.Command(e2e.Binary(), "log", "--follow"))
	skipTo(late, "a.test")
	skipTo(late, "b.test")
	first.Wait()
	for _, p := range []*e2e.Process{follower, late} {
		skipTo(p, "c.test")
		w.Must(p.Cmd.Process.Kill())
		p.Wait().Omits("a.test", "b.test", "warning")
	}
}

func TestLogFollowOfOneRunEndsWithIt(t *testing.T) {
	w := newReader(t)
	for _, killed := range []bool{false, true} {
		run := w.Start(w.Sandboxed("echo ready; read _; exit 3"))
		run.Expect("ready")
		follower := w.Start(w.Command(e2e.Binary(), "log", "--follow", "--run", w.Events()[0].Run))
		skipTo(follower, "echo ready")
		want := "exit status 3"
		if killed {
			want = "it was killed"
			w.Must(run.Cmd.Process.Kill())
		}
		run.Wait()
		follower.Wait().Succeeds().Says(want)
	}
}

func TestLogFollowWaitsForTheRestOfALine(t *testing.T) {
	w := newReader(t)
	log := w.Path("~/run.jsonl")
	storeRun(w, log, "r", refusalOf("dns", "a.test", 0))
	first, rest, _ := strings.Cut(w.Read(log), "\n")
	w.Write(log, first+"\n"+rest[:40])
	follower := w.Start(w.Command(e2e.Binary(), "log", "--follow", "--json", "--file", log, "--run", "r"))
	follower.Expect(first)
	f, err := os.OpenFile(log, os.O_WRONLY|os.O_APPEND, 0)
	w.Must(err)
	defer f.Close()
	_, err = f.WriteString(rest[40:])
	w.Must(err)
	follower.Wait().Succeeds().Prints(strings.TrimSpace(rest)).Omits("warning")
}

func TestLogFollowWaitsForItsFile(t *testing.T) {
	w := newReader(t)
	log, whole := w.Path("~/later.jsonl"), w.Path("~/whole.jsonl")
	w.Postern("log", "--file", log).Exits(1).Says("no such file")
	w.Postern("log", "--follow", "--file", w.Home).Exits(1).Says("not a regular file")
	follow := func(flags string) *e2e.Process {
		p := w.Start(w.Command("sh", "-c", `exec "$0" log --follow --json --file "$1" `+flags+" 2>&1", e2e.Binary(), log))
		skipTo(p, "waiting for")
		return p
	}
	all := follow("")
	w.Write(log, "")
	one := follow("--run r")
	storeRun(w, whole, "r", refusalOf("dns", "a.test", 0))
	w.Write(log, w.Read(whole))
	skipTo(all, "a.test")
	one.Wait().Succeeds().Says("a.test")
}
