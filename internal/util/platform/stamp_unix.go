//go:build unix

package platform

import "golang.org/x/sys/unix"

// StampOf returns the Stamp of a file, following links. A missing file has the zero Stamp.
func StampOf(path string) (Stamp, error) { return stamp(path, unix.Stat) }

// StampOfLink is StampOf without following a final link.
func StampOfLink(path string) (Stamp, error) { return stamp(path, unix.Lstat) }

func stamp(path string, stat func(string, *unix.Stat_t) error) (Stamp, error) {
	var s unix.Stat_t
	err := stat(path, &s)
	return Stamp{s.Ino, s.Size, s.Mtim.Nano(), s.Ctim.Nano()}, err
}
