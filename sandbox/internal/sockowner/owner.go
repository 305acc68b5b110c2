//go:build linux

// Package sockowner finds which process has a socket.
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
)

const (
	// The sandbox can have any number of sockets, so a search looks at only so many.
	maxRows, maxDescriptors = 4096, 8192
	// Searching takes at most one part in share of the time, beyond a first burst.
	share = 20
	burst = 10 * time.Second
	// deposit is what a search is taken to cost until it has ended.
	deposit = 25 * time.Millisecond
)

// A Finder is safe for concurrent use.
type Finder struct {
	mu     sync.Mutex
	repaid time.Time // when the searches so far will have been paid for
}

// Name returns what the process with a socket at addr calls itself, or "".
// proc is the /proc of its PID namespace.
func (f *Finder) Name(proc string, addr net.Addr) string {
	return f.ifAffordable(func() string {
		if inode := inodeOf(proc, addr); inode != "" {
			return holderOf(proc, inode).name(proc)
		}
		return ""
	})
}

// ifAffordable charges a search the processor's time that it takes, so a busy machine does not make it dearer.
func (f *Finder) ifAffordable(search func() string) string {
	if !f.begin() {
		return ""
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer func(start time.Duration) { f.end(threadTime() - start) }(threadTime())
	return search()
}

func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t)
	return time.Duration(t.Nano())
}

func (f *Finder) begin() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	debt := max(time.Until(f.repaid), 0)
	if debt <= burst {
		f.repaid = time.Now().Add(debt + deposit*share)
	}
	return debt <= burst
}

func (f *Finder) end(took time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.repaid = f.repaid.Add((took - deposit) * share)
}

func inodeOf(proc string, addr net.Addr) string {
	var port int
	switch a := addr.(type) {
	case *net.TCPAddr:
		port = a.Port
	case *net.UDPAddr:
		port = a.Port
	default:
		return ""
	}
	if inode := inodeAt(proc+"/1/net/"+addr.Network(), port); inode != "" {
		return inode
	}
	return inodeAt(proc+"/1/net/"+addr.Network()+"6", port)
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

// A holder is a process's descriptor. The zero value is nobody's.
type holder struct{ pid, fd int }

func (h holder) has(proc, inode string) bool {
	target, _ := os.Readlink(fmt.Sprintf("%s/%d/fd/%d", proc, h.pid, h.fd))
	return target == "socket:["+inode+"]"
}

func (h holder) name(proc string) string {
	name, _ := os.ReadFile(fmt.Sprintf("%s/%d/comm", proc, h.pid))
	return strings.TrimSuffix(string(name), "\n")
}

// holderOf tries the newest process first, and its highest descriptor.
func holderOf(proc, inode string) holder {
	var pids []int
	for _, name := range names(proc) {
		if pid, err := strconv.Atoi(name); err == nil && pid > 1 {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	left := maxDescriptors
	for _, pid := range slices.Backward(pids) {
		for _, name := range slices.Backward(names(proc + "/" + strconv.Itoa(pid) + "/fd")) {
			if fd, _ := strconv.Atoi(name); (holder{pid, fd}).has(proc, inode) {
				return holder{pid, fd}
			} else if left--; left == 0 {
				return holder{}
			}
		}
	}
	return holder{}
}

func names(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	all, _ := f.Readdirnames(maxRows)
	return all
}
