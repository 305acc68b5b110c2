//go:build linux

package sockowner

import (
	"os"
	"strconv"
	"sync"

	"github.com/postern/postern/internal/util/peer"
)

// A Quick is a Finder that is fast enough to be used for every connection. It has its own
// time budget, so that heavy allowed traffic can't leave a refusal without a program name.
type Quick struct {
	mu     sync.Mutex
	finder Finder
	diag   *os.File
	last   descriptor
}

// Use takes ownership of a NETLINK_SOCK_DIAG socket from the sandbox's network, or closes the
// current one if diag is nil. It looks up one socket, where /proc/net/tcp scans the whole machine's.
func (q *Quick) Use(diag *os.File) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.diag != nil {
		q.diag.Close()
	}
	q.diag = diag
}

// Name is like Finder.Name.
func (q *Quick) Name(proc string, client peer.Addr) string {
	if client.PID != 0 {
		return descriptor{pid: client.PID}.name("/proc")
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.finder.ifAffordable(func() string { return q.search(proc, client) })
}

func (q *Quick) search(proc string, client peer.Addr) string {
	inode := q.ask(client)
	if inode == "" {
		inode = inodeOf(proc, client.Addr)
	}
	if inode == "" {
		return ""
	}
	// A busy client's next socket usually has the same descriptor number as its last one, or the next.
	for _, h := range []descriptor{q.last, {q.last.pid, q.last.fd + 1}} {
		if h.has(proc, inode) {
			q.last = h
			return h.name(proc)
		}
	}
	q.last = findDescriptor(proc, inode)
	return q.last.name(proc)
}

// ask returns the inode of the client's socket, or "".
func (q *Quick) ask(client peer.Addr) string {
	if q.diag == nil {
		return ""
	}
	if socket, found := client.Lookup(int(q.diag.Fd())); found && socket.Inode != 0 {
		return strconv.FormatUint(uint64(socket.Inode), 10)
	}
	return ""
}
