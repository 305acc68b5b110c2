//go:build !linux

package changeset

import (
	"io/fs"
	"os"
)

// No Set can be locked here, so none of these is reached.

const onlyPath = 0

func openBelow(*os.File, string, int) (*os.File, error) { return nil, errNotLinux }
func ctime(info fs.FileInfo) int64                      { return info.ModTime().UnixNano() }
func syncAll(*os.File) error                            { return errNotLinux }
func makeWhiteout(string) error                         { return errNotLinux }
func (*sealer) hasAttribute(Path, string, string) bool  { return false }
