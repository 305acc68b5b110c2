//go:build !linux

package fspath

import (
	"errors"
	"os"
)

// openNoLinks always fails here. Only the sandbox needs it, and that needs Linux.
func openNoLinks(string) (*os.File, error) { return nil, errors.ErrUnsupported }
