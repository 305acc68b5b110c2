//go:build linux

package sockowner

import (
	"os"
	"strconv"
	"sync"

	"github.com/postern/postern/internal/util/peer"
)

// A Quick names the client of every connection. It has an allowance of time of its
// own, so that much allowed traffic takes no name from a refusal.
type Quick struct {
	mu     sync.Mutex
	finder Finder
	diag   *os.File
	last   holder
}

// Use takes over a NETLINK_SOCK_DIAG socket in the sandbox's network. With it one
// socket is looked up, where /proc/net/tcp goes through the whole machine's table.
func (q *Quick) Use(diag *os.File) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.diag != nil {
		q.diag.Close()
	}
	q.diag = diag
}

// Name is as a Finder's.
func (q *Quick) Name(proc string, client peer.Addr) string {
	if client.PID != 0 {
		return holder{pid: client.PID}.name("/proc")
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
	// A busy client's next socket has the number of its last one, or the next.
	for _, h := range []holder{q.last, {q.last.pid, q.last.fd + 1}} {
		if h.has(proc, inode) {
			q.last = h
			return h.name(proc)
		}
	}
	q.last = holderOf(proc, inode)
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
