//go:build !linux

package project

import (
	"fmt"

	"github.com/postern/postern/internal/util/platform"
)

// identity only needs to be stable here, where no sandbox runs.
func identity(dir string) string {
	stamp, _ := platform.StampOf(dir)
	return fmt.Sprintln(stamp.Inode)
}
