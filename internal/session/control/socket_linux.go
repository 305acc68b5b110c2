package control

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/util/platform"
)

// at calls use with a short name for a run's socket: its real path may be too long for an address.
func (d Dir) at(run string, use func(address string) error) error {
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s%s", dir.Fd(), filepath.Base(run), socketSuffix))
}

// fromOutside is the second guard, should a sandbox with another state directory be shown this one.
func fromOutside(conn net.Conn) bool {
	peer, known := platform.PeerOf(conn)
	ours := nesting("self")
	return known && peer.SameUser && ours > 0 && nesting(strconv.Itoa(peer.PID)) == ours
}

// isSuspended saves the wait for a run that Ctrl-Z has stopped.
func isSuspended(conn net.Conn) bool {
	peer, known := platform.PeerOf(conn)
	return known && strings.HasPrefix(statusField(strconv.Itoa(peer.PID), "State"), "T")
}

// nesting is how many PID namespaces a process has an id in, or 0 if it can't be seen.
func nesting(pid string) int { return len(strings.Fields(statusField(pid, "NSpid"))) }

func statusField(pid, name string) string {
	status, _ := os.ReadFile("/proc/" + pid + "/status") // the kernel escapes a newline in the process's name
	_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}
