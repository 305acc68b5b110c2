//go:build !linux

// Package earlystart has nothing to start but on Linux.
package earlystart
