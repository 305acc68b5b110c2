//go:build !linux

package signin

import (
	"errors"
	"os"
)

// Only a sandbox needs the pipe, and that needs Linux.

func makePipe(*os.File, string) (*os.File, error) { return nil, errors.ErrUnsupported }
func removePipe(*os.File, string)                 {}
func sweepPipes(*os.File)                         {}
