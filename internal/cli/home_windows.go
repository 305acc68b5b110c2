package cli

import (
	"os"
	"path/filepath"
)

// postern and the tools that it runs use HOME, which Windows does not set.
func init() {
	if !filepath.IsAbs(os.Getenv("HOME")) {
		_ = os.Setenv("HOME", os.Getenv("USERPROFILE"))
	}
}
