//go:build !linux

package run

import "os"

// fullScreen is false, as only the command of a run shares postern's terminal.
func fullScreen(*os.File) bool { return false }
