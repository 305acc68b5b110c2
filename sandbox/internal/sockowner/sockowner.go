//go:build linux

// Package sockowner finds the process inside a sandbox that owns a socket, so that the
// log can name it. The command decides how much there is to search, so the work is bounded.
package sockowner

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/sandbox/internal/proctree"
)

const (
	// One search reads at most this many rows of a table in /proc, and this many descriptors.
	maxRows, maxDescriptors = 4096, 8192
	// Searches may use one part in share of the elapsed time, and may run ahead of that rate by burst.
	share = 20
	burst = 10 * time.Second
)

// A Finder searches /proc, and gives up when its searches have recently used too much CPU
// time. It is safe for concurrent use.
type Finder struct {
	mu     sync.Mutex
	repaid time.Time  // when the searches so far will be back within their share of the time
	diag   *os.File   // may be nil
	last   descriptor // the result of the previous search
}

// Use takes ownership of a NETLINK_SOCK_DIAG socket from the sandbox's network, or closes the
// current one if diag is nil. It looks up one socket, where /proc/net/tcp scans the whole machine's.
func (f *Finder) Use(diag *os.File) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.diag != nil {
		f.diag.Close()
	}
	f.diag = diag
}

// Name returns the name of the process that owns the client's socket, or "".
// proc is the path of the sandbox's /proc.
func (f *Finder) Name(proc string, client peer.Addr) string {
	if client.PID != 0 {
		return descriptor{pid: client.PID}.name("/proc")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	debt := max(time.Until(f.repaid), 0)
	if debt > burst {
		return ""
	}
	// Count CPU time and not elapsed time, so that a search costs the same on a busy machine.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	now, start := time.Now(), threadTime()
	name := f.search(proc, client)
	f.repaid = now.Add(debt + (threadTime()-start)*share)
	return name
}

func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t)
	return time.Duration(t.Nano())
}

func (f *Finder) search(proc string, client peer.Addr) string {
	inode := f.inodeOf(proc, client)
	if inode == "" {
		return ""
	}
	// A busy client's next socket usually has the same descriptor number as its last one, or the next.
	if !f.last.has(proc, inode) {
		if f.last.fd++; !f.last.has(proc, inode) {
			f.last = findDescriptor(proc, inode)
		}
	}
	return f.last.name(proc)
}

// inodeOf returns the inode of the client's socket, or "".
func (f *Finder) inodeOf(proc string, client peer.Addr) string {
	if f.diag != nil {
		if socket, found := client.Lookup(int(f.diag.Fd())); found && socket.Inode != 0 {
			return strconv.FormatUint(uint64(socket.Inode), 10)
		}
	}
	var port int
	switch a := client.Addr.(type) {
	case *net.TCPAddr:
		port = a.Port
	case *net.UDPAddr:
		port = a.Port
	default:
		return ""
	}
	if inode := inodeAt(proc+"/1/net/"+client.Network(), port); inode != "" {
		return inode
	}
	return inodeAt(proc+"/1/net/"+client.Network()+"6", port)
}

func inodeAt(table string, port int) string {
	const local, inode = 1, 9 // columns
	file, err := os.Open(table)
	if err != nil {
		return ""
	}
	defer file.Close()
	suffix := fmt.Sprintf(":%04X", port)
	for n, lines := 0, bufio.NewScanner(file); n < maxRows && lines.Scan(); n++ {
		if row := strings.Fields(lines.Text()); len(row) > inode && strings.HasSuffix(row[local], suffix) && row[inode] != "0" {
			return row[inode]
		}
	}
	return ""
}

// A descriptor identifies an open file in one process. The zero value matches nothing.
type descriptor struct{ pid, fd int }

func (d descriptor) has(proc, inode string) bool {
	target, _ := os.Readlink(fmt.Sprintf("%s/%d/fd/%d", proc, d.pid, d.fd))
	return target == "socket:["+inode+"]"
}

func (d descriptor) name(proc string) string {
	name, _ := os.ReadFile(fmt.Sprintf("%s/%d/comm", proc, d.pid))
	return strings.TrimSuffix(string(name), "\n")
}

// findDescriptor searches for the socket with this inode. It tries the newest process and
// its highest descriptor first, since those are the most likely.
func findDescriptor(proc, inode string) descriptor {
	pids := slices.DeleteFunc(proctree.List(proc, maxRows), func(pid int) bool { return pid <= 1 })
	slices.Sort(pids)
	left := maxDescriptors
	for _, pid := range slices.Backward(pids) {
		for _, fd := range slices.Backward(proctree.List(proc+"/"+strconv.Itoa(pid)+"/fd", maxRows)) {
			if (descriptor{pid, fd}).has(proc, inode) {
				return descriptor{pid, fd}
			} else if left--; left == 0 {
				return descriptor{}
			}
		}
	}
	return descriptor{}
}
