//go:build linux

package e2e

import (
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/test/testnet"
)

// adminDir returns the directory that this world's later commands see as /etc/postern.
func (w *world) adminDir() string {
	w.Helper()
	// Where there is only one user, files are root's only for a command that runs as root.
	if !testnet.HasUsers() {
		w.root = true
	}
	return w.net.AdminDir()
}

// adminFile puts a file of root's in /etc/postern, in one step, and returns where the test finds it.
func (w *world) adminFile(name, text string) string {
	w.Helper()
	path := filepath.Join(w.adminDir(), name)
	w.must(os.MkdirAll(filepath.Dir(path), 0o755))
	w.must(os.WriteFile(path+".new", []byte(text), 0o644))
	w.must(os.Chmod(path+".new", 0o644))
	w.must(os.Rename(path+".new", path))
	return path
}

// adminPolicy sets the admin's policy.
func (w *world) adminPolicy(text string) {
	w.Helper()
	w.adminFile("policy.hcl", text)
}
