//go:build linux

package testnet

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ReplaceDir shows a directory of root's files in place of a system directory,
// to the programs that the near side starts from now on.
func (n *Net) ReplaceDir(path string, files map[string]string) {
	n.t.Helper()
	dir := n.t.TempDir()
	for name, text := range files {
		made := filepath.Join(dir, name)
		n.must(errors.Join(os.MkdirAll(filepath.Dir(made), 0o755), os.Chmod(filepath.Dir(made), 0o755),
			os.WriteFile(made, []byte(text), 0o644), os.Chmod(made, 0o644)))
	}
	n.must(os.Chmod(dir, 0o755))
	n.must(n.near.do(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		return unix.Mount(dir, path, "", unix.MS_BIND, "")
	}))
}
