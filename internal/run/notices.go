package run

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

const (
	// maxNotices bounds the distinct blocks that are shown. The log has them all.
	maxNotices = 20
	// terminalPoll is how often a held notice looks whether the terminal is free.
	terminalPoll = 200 * time.Millisecond
	// maxExplained bounds the distinct blocks that postern why lists.
	maxExplained = 200

	waitingPrefix = "waiting for approval: "
)

// told are shown like blocks. Other failures would have happened without
// postern, and the client reports them.
var told = []audit.Reason{
	audit.NoSecret, audit.Certificate, audit.Handshake, audit.Upstream, audit.Encoding, audit.TooBroad, audit.Captured,
	audit.TooMany, audit.Panic,
}

// notices tell the user of each block when it first happens, and sum up at the
// end. A stderr that is slow or stuck never holds a request up.
type notices struct {
	out   *os.File
	quiet bool
	lines chan string
	stop  chan struct{}
	done  chan struct{}

	mu        sync.Mutex
	blocks    explain.Tally
	failures  explain.Tally
	all       explain.Tally // of both, whatever quiet says
	monitored int
	logError  error
	closed    bool
}

func newNotices(out *os.File, quiet bool) *notices {
	n := &notices{
		out: out, quiet: quiet,
		lines: make(chan string, 4*maxNotices), stop: make(chan struct{}), done: make(chan struct{}),
		blocks: explain.Tally{Limit: maxNotices}, failures: explain.Tally{Limit: maxNotices}, all: explain.Tally{Limit: maxExplained},
	}
	go n.print()
	return n
}

// observe takes every event, and the error from logging it.
func (n *notices) observe(e *audit.Event, logError error) {
	ours := !e.Blocked() && slices.Contains(told, e.Reason)
	monitored := e.Decision == audit.Monitor && e.Reason != audit.ByRule && e.Kind != audit.DNS && !explain.IsAction(e)
	if !e.Blocked() && !ours && !monitored && logError == nil || explain.IsReverse(e) {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if logError != nil && n.logError == nil && !n.closed {
		n.logError = logError
		n.say(fmt.Sprintf("refusing all traffic while the log can't be written: %v", logError))
	}
	if monitored && !n.quiet {
		n.monitored++
	} else if e.Blocked() || e.Kind == audit.Result && ours {
		n.all.Add(e)
	}
	// That a change was set aside is told where that is done.
	if !n.quiet && !explain.IsSetAside(e) && (e.Blocked() && n.blocks.Add(e) || ours && n.failures.Add(e)) {
		n.say(explain.Line(e))
	}
}

// tell shows a line, whatever quiet says.
func (n *notices) tell(line string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.closed {
		n.say(line)
	}
}

// explain lists the run's blocks so far, and the failures that are postern's.
func (n *notices) explain(w io.Writer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.all.Print(w, ""); n.all.Total() == 0 {
		fmt.Fprintln(w, "nothing was blocked")
	}
}

func (n *notices) say(line string) {
	select {
	case n.lines <- line:
	default:
	}
}

func (n *notices) print() {
	defer close(n.done)
	ended := false // while a line was held
	for line := range n.lines {
		for !ended && fullScreen(n.out) {
			select {
			case <-n.stop:
				ended = true
			case <-time.After(terminalPoll):
			}
		}
		// A block that was held to the end is about to appear in the summary, and a question is over.
		if !ended || !strings.HasPrefix(line, "blocked ") && !strings.HasPrefix(line, waitingPrefix) {
			fmt.Fprintf(n.out, "postern: %s\n", line)
		}
	}
}

func (n *notices) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed, n.quiet = true, true
	close(n.stop)
	close(n.lines)
	<-n.done
	if total := n.blocks.Total(); total > 0 {
		var b strings.Builder
		fmt.Fprintf(&b, "postern: %s in this run:\n", explain.Count(total, "block"))
		n.blocks.Print(&b, "  ")
		fmt.Fprint(n.out, b.String())
	}
	if n.monitored > 0 {
		fmt.Fprintf(n.out, "postern: %s matched no rule, and monitor mode let that by; to draft rules: postern suggest\n", explain.Count(n.monitored, "request"))
	}
}
