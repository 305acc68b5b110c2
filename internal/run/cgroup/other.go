//go:build !linux

package cgroup

import (
	"errors"
	"os"
)

var errNotLinux = errors.New("only Linux has cgroups")

// A Tree exists only on Linux.
type Tree struct{}

// A Group exists only on Linux.
type Group struct{ Procs *os.File }

// Own always fails.
func Own() (*Tree, error) { return nil, errNotLinux }

// Make always fails.
func (*Tree) Make(string, Limits) (*Group, error) { return nil, errNotLinux }

// Hits has nothing to count.
func (*Group) Hits() (killed, refused int) { return 0, 0 }

// Close has nothing to put back.
func (*Group) Close() error { return nil }
