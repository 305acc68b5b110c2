package session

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
	// maxNotices is how many distinct blocks are shown on stderr. The log has them all.
	maxNotices = 20
	// maxListed is how many distinct blocks postern why lists.
	maxListed = 200
	// terminalPoll is how often a notice that is held back checks whether the terminal is free.
	terminalPoll = 200 * time.Millisecond
)

// ownFailures are the failures that postern causes, and so shows like blocks. Any other
// would have happened without postern too, and the client reports it.
var ownFailures = []audit.Reason{
	audit.NoSecret, audit.Certificate, audit.Handshake, audit.Upstream, audit.Encoding, audit.TooBroad, audit.Captured,
	audit.TooMany, audit.Panic,
}

// A notice is a message for stderr.
type notice struct {
	text string
	// staleAtExit drops the notice if it is still held back when the session ends. By then
	// a question is over, and a block is about to appear in the summary.
	staleAtExit bool
}

// notices tells the user of each block when it first happens, and prints a summary at
// the end. A slow or stuck stderr never delays a request.
type notices struct {
	out        *os.File
	queue      chan notice
	stop, done chan struct{}

	mu               sync.Mutex
	quiet, closed    bool
	blocks, failures explain.Tally // what has been shown
	all              explain.Tally // both kinds, even when quiet
	monitored        int
	logFailed        bool
}

func newNotices(out *os.File, quiet bool) *notices {
	n := &notices{
		out: out, quiet: quiet,
		queue: make(chan notice, 4*maxNotices), stop: make(chan struct{}), done: make(chan struct{}),
		blocks: explain.Tally{Limit: maxNotices}, failures: explain.Tally{Limit: maxNotices}, all: explain.Tally{Limit: maxListed},
	}
	go n.print()
	return n
}

// observe is called with every event, and the error from logging it.
func (n *notices) observe(e *audit.Event, logErr error) {
	failed := !e.Blocked() && slices.Contains(ownFailures, e.Reason)
	monitored := e.Decision == audit.Monitor && e.Reason != audit.ByRule && e.Kind != audit.DNS && !explain.IsAction(e)
	if !e.Blocked() && !failed && !monitored && logErr == nil || explain.IsReverse(e) {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if logErr != nil && !n.logFailed {
		n.logFailed = true
		n.enqueue(notice{text: fmt.Sprintf("refusing all traffic while the log can't be written: %v", logErr)})
	}
	if monitored && !n.quiet {
		n.monitored++
	} else if e.Blocked() || e.Kind == audit.Result && failed {
		n.all.Add(e)
	}
	// The workspace guard has its own notice for a change that it sets aside.
	if !n.quiet && !explain.IsSetAside(e) && (e.Blocked() && n.blocks.Add(e) || failed && n.failures.Add(e)) {
		n.enqueue(notice{text: explain.Line(e), staleAtExit: e.Blocked() && e.Kind != audit.Token})
	}
}

// tell shows a notice even when quiet.
func (n *notices) tell(line notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.enqueue(line)
}

// list writes the blocks so far, and the failures that postern caused.
func (n *notices) list(w io.Writer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.all.Print(w, ""); n.all.Total() == 0 {
		fmt.Fprintln(w, "nothing was blocked")
	}
}

// enqueue drops the notice if the queue is full or closed. The caller holds mu.
func (n *notices) enqueue(line notice) {
	if !n.closed && len(n.queue) < cap(n.queue) {
		n.queue <- line
	}
}

// print writes each notice once no full-screen program has the terminal.
func (n *notices) print() {
	defer close(n.done)
	heldToExit := false
	for line := range n.queue {
		for !heldToExit && fullScreen(n.out) {
			select {
			case <-n.stop:
				heldToExit = true
			case <-time.After(terminalPoll):
			}
		}
		if !heldToExit || !line.staleAtExit {
			fmt.Fprintf(n.out, "postern: %s\n", line.text)
		}
	}
}

// close writes the notices that are left, and then the summary.
func (n *notices) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	close(n.stop)
	close(n.queue)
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
