//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"os"
)

// OpenDir opens a directory as the sandbox sees it, so that one in memory can
// still be read after Run. Call it between Build and Run, while nothing inside
// can plant a link on the way.
func (s *Sandbox) OpenDir(path string) (*os.File, error) {
	if s.bare != nil {
		return nil, errors.ErrUnsupported
	}
	return os.Open(fmt.Sprintf("/proc/%d/root%s/.", s.init.PID, path))
}

// OpenHome is OpenDir for the private home at path, and also works without namespaces.
func (s *Sandbox) OpenHome(path string) (*os.File, error) {
	if s.bare != nil {
		return os.Open(s.bare.home)
	}
	return s.OpenDir(path)
}
