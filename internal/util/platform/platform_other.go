//go:build !linux

package platform

import "os"

// Self returns a path that starts this program, or "".
func Self() string {
	path, _ := os.Executable()
	return path
}
