package explain

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// escapeSockets lists sockets whose servers run whatever a client asks for. Each is recognized by a part of its
// path, in which $ stands for the end.
var escapeSockets = []struct{ part, server string }{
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

// SocketWarnings returns a warning for each granted socket through which a command could escape the sandbox.
func SocketWarnings(pol *policy.Policy) []string {
	var lines []string
	for _, path := range pol.Settings().Filesystem.Sockets {
		target, _ := filepath.EvalSymlinks(path)
		for _, w := range escapeSockets {
			if strings.Contains(strings.ToLower(path+"$"+target+"$"), w.part) {
				lines = append(lines, fmt.Sprintf("WARNING: %s looks like the socket of %s. Through it the command can run "+
					"anything OUTSIDE the sandbox, with all your files, secrets and network.", textfile.Printable(path), w.server))
				break
			}
		}
	}
	return lines
}

// Caps returns a warning for each rule or setting that the admin's policy overrides.
func Caps(caps []policy.Cap) []string {
	var lines []string
	for _, c := range caps {
		lines = append(lines, textfile.Printable("warning: "+c.Position.String()+": "+c.Message))
	}
	return lines
}
