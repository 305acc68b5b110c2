//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/test/testnet"
)

// AdminDir returns the directory that this world's later commands see as /etc/postern.
func (w *World) AdminDir() string {
	w.Helper()
	// When the tests run without root, a file is root's only to a command that runs as root.
	if !testnet.HasUsers() {
		w.Root = true
	}
	return w.Net.AdminDir()
}

// AdminFile atomically puts a file that root owns in /etc/postern, and returns its path outside the test's
// mounts.
func (w *World) AdminFile(name, text string) string {
	w.Helper()
	path := filepath.Join(w.AdminDir(), name)
	w.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	w.Must(os.WriteFile(path+".new", []byte(text), 0o644))
	w.Must(os.Chmod(path+".new", 0o644))
	w.Must(os.Rename(path+".new", path))
	return path
}

// AdminPolicy sets the admin's policy.
func (w *World) AdminPolicy(text string) {
	w.Helper()
	w.AdminFile("policy.hcl", text)
}

// LimitHelp is the help text of the block that LimitWith returns.
const LimitHelp = "Ask at help.corp.test."

// LimitWith returns a limit block with the lines in it.
func LimitWith(lines ...string) string {
	return "limit {\n" + strings.Join(lines, "\n") + "\nhelp = \"" + LimitHelp + "\"\n}\n"
}
