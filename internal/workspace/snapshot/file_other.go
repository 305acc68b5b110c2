//go:build !linux

package snapshot

import (
	"errors"
	"io/fs"
	"os"
)

// Only Linux has sandboxes, so no snapshot is taken elsewhere.

func inodeOf(fs.FileInfo) uint64 { return 0 }

func reflink(_, _ *os.File) error { return errors.ErrUnsupported }
