package run

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/sandbox"
)

// unlockHome restores the owner's permissions on the directories of the private home that
// lead to a mount point. An earlier sandbox may have removed them.
func unlockHome(l sandbox.Layout) {
	if l.HomeStore == "" {
		return
	}
	// Building the sandbox reports whatever can't be repaired here.
	_ = os.Chmod(l.HomeStore, 0o700)
	root, err := os.OpenRoot(l.HomeStore)
	if err != nil {
		return
	}
	defer root.Close()
	home, _ := fspath.Real(l.Home)
	seen := map[string]bool{}
	for _, path := range slices.Concat(l.Read, l.Write, l.Sockets) {
		name, ok := strings.CutPrefix(path, l.Home+"/")
		if !ok {
			name, ok = strings.CutPrefix(path, home+"/")
		}
		dir := "."
		for part := range strings.SplitSeq(filepath.Dir(name), "/") {
			if dir = filepath.Join(dir, part); !ok || seen[dir] {
				continue
			}
			seen[dir] = true
			if info, err := root.Lstat(dir); err == nil && info.IsDir() && info.Mode()&0o700 != 0o700 {
				_ = root.Chmod(dir, info.Mode().Perm()|0o700)
			}
		}
	}
}
