//go:build linux

package e2e

import (
	"os"
	"strings"
	"testing"
)

// skipTo reads stdout up to a line with text in it.
func (p *process) skipTo(text string) {
	p.Helper()
	for {
		if line, err := p.stdout.ReadString('\n'); strings.Contains(line, text) {
			return
		} else if err != nil {
			p.Fatalf("the output ended before %q: %s", text, p.wait().stderr)
		}
	}
}

func TestLogFollowGoesOnWithEachRun(t *testing.T) {
	w := newReader(t)
	follower := w.start(w.command("sh", "-c", "exec "+binary()+" log --follow --blocked 2>&1"))
	follower.expect("postern: waiting for a run in this workspace")
	first := w.start(w.sandboxed("curl -fs https://a.test/; read _; curl -fs https://c.test/"))
	follower.skipTo("postern allow a.test")
	w.inside("curl -fs https://b.test/")
	follower.skipTo("postern allow b.test")

	// One that starts now takes the last run, and the earlier one that is still going.
	late := w.start(w.command(binary(), "log", "--follow"))
	late.skipTo("a.test")
	late.skipTo("b.test")
	first.wait()
	for _, p := range []*process{follower, late} {
		p.skipTo("c.test")
		w.must(p.cmd.Process.Kill())
		p.wait().omits("a.test", "b.test", "warning")
	}
}

func TestLogFollowOfOneRunEndsWithIt(t *testing.T) {
	w := newReader(t)
	for _, killed := range []bool{false, true} {
		run := w.start(w.sandboxed("echo ready; read _; exit 3"))
		run.expect("ready")
		follower := w.start(w.command(binary(), "log", "--follow", "--run", w.events()[0].Run))
		follower.skipTo("echo ready")
		want := "exit status 3"
		if killed {
			want = "it was killed"
			w.must(run.cmd.Process.Kill())
		}
		run.wait()
		follower.wait().succeeds().says(want)
	}
}

func TestLogFollowWaitsForTheRestOfALine(t *testing.T) {
	w := newReader(t)
	log := w.path("~/run.jsonl")
	w.storeRun(log, "r", refusalOf("dns", "a.test", 0))
	first, rest, _ := strings.Cut(w.read(log), "\n")
	w.write(log, first+"\n"+rest[:40])
	follower := w.start(w.command(binary(), "log", "--follow", "--json", "--file", log, "--run", "r"))
	follower.expect(first)
	f, err := os.OpenFile(log, os.O_WRONLY|os.O_APPEND, 0)
	w.must(err)
	defer f.Close()
	_, err = f.WriteString(rest[40:])
	w.must(err)
	follower.wait().succeeds().prints(strings.TrimSpace(rest)).omits("warning")
}
