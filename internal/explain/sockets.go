package explain

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// wayOut lists, by a part of their paths, the sockets whose servers run
// whatever a client asks for. A $ is the end of the path.
var wayOut = []struct{ part, server string }{
	{"docker", "Docker"},
	{"podman", "Podman"},
	{"containerd", "containerd"},
	{"crio", "CRI-O"},
	{"buildkit", "BuildKit"},
	{"lxd", "LXD"},
	{"incus", "Incus"},
	{"libvirt", "libvirt"},
	{"snapd", "snapd"},
	{"/systemd/private", "systemd"},
	{"dbus", "D-Bus"},
	{"/bus$", "D-Bus"},
	{"/tmux-", "tmux"},
	{"/.x11-unix/", "the X server"},
}

// SocketWarnings tell of each granted socket that undoes the sandbox.
func SocketWarnings(pol *policy.Policy) []string {
	var lines []string
	for _, path := range pol.Filesystem().Sockets {
		target, _ := filepath.EvalSymlinks(path)
		for _, w := range wayOut {
			if strings.Contains(strings.ToLower(path+"$"+target+"$"), w.part) {
				lines = append(lines, fmt.Sprintf("WARNING: %s looks like the socket of %s. Through it the command can run "+
					"anything OUTSIDE the sandbox, with all your files, secrets and network.", textfile.Printable(path), w.server))
				break
			}
		}
	}
	return lines
}
