//go:build linux && (amd64 || arm64)

package tracer

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/run/shim"
	"github.com/postern/postern/internal/session/sandboxapi"
)

// init takes over the process that shim.uncover starts. Its arguments are the directories
// below which the mounts are to be removed.
func init() {
	if len(os.Args) == 0 || os.Args[0] != shim.UncoverName {
		return
	}
	for _, dir := range os.Args[1:] {
		if dir, err := filepath.Abs(dir); err == nil {
			if dir, err = filepath.EvalSymlinks(dir); err == nil {
				if err := sandboxapi.Socket(os.Getenv("POSTERN_SOCKET")).Uncover(dir); err != nil {
					fmt.Fprintf(os.Stderr, "postern: %v\n", err)
				}
			}
		}
	}
	os.Exit(0)
}
