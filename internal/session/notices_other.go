//go:build !linux

package session

import "os"

// fullScreen is always false here, because only postern run shares its terminal, and that needs Linux.
func fullScreen(*os.File) bool { return false }
