//go:build !linux

package run

import (
	"errors"
	"os"
)

// Only a sandbox has the pipe.

func makePipe(*os.File, string) (*os.File, error) { return nil, errors.ErrUnsupported }
func removePipe(*os.File, string)                 {}
func sweepPipes(*os.File)                         {}
