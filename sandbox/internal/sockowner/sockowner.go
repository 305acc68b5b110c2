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
)

const (
	// One search reads at most this many rows of a table in /proc, and this many descriptors.
	maxRows, maxDescriptors = 4096, 8192
	// Searches may use one part in share of the elapsed time, and may run ahead of that rate by burst.
	share = 20
	burst = 10 * time.Second
	// deposit is the cost that is assumed for a search until its real cost is known.
	deposit = 25 * time.Millisecond
)

// A Finder searches /proc, and gives up when searches have recently used too much CPU time.
// It is safe for concurrent use.
type Finder struct {
	mu     sync.Mutex
	repaid time.Time // when the searches so far will be back within their share of the time
}

// Name returns the name of the process that has a socket at addr, or "".
// proc is the path of the sandbox's /proc.
func (f *Finder) Name(proc string, addr net.Addr) string {
	return f.ifAffordable(func() string {
		if inode := inodeOf(proc, addr); inode != "" {
			return findDescriptor(proc, inode).name(proc)
		}
		return ""
	})
}

// ifAffordable runs search if the budget allows. It counts CPU time and not elapsed time, so
// that a search costs the same on a busy machine.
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

// inodeOf returns the inode of the socket that is bound to addr's port, or "".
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
			if fd, _ := strconv.Atoi(name); (descriptor{pid, fd}).has(proc, inode) {
				return descriptor{pid, fd}
			} else if left--; left == 0 {
				return descriptor{}
			}
		}
	}
	return descriptor{}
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
