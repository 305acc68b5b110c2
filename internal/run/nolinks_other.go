//go:build !linux

package run

import (
	"errors"
	"os"
)

// openNoLinks is only for what a sandbox is furnished with.
func openNoLinks(string) (*os.File, error) { return nil, errors.ErrUnsupported }
