//go:build !linux

// Package earlystart does nothing on systems other than Linux.
package earlystart
