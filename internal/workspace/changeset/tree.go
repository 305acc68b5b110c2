package changeset

import (
	"errors"
	"io/fs"
	"os"

	"github.com/postern/postern/internal/util/platform"
)

// A tree is an os.Root that is quick for deep paths. os.Root opens each directory on the way to a file. A tree
// first asks the kernel to follow the whole path with no symbolic link in it, and leaves any other to os.Root.
type tree struct {
	*os.Root
	top *os.File
}

func openTree(path string) (tree, error) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return tree{}, err
	}
	top, err := root.Open(".")
	if err != nil {
		return tree{}, errors.Join(err, root.Close())
	}
	return tree{root, top}, nil
}

func (t tree) Close() error { return errors.Join(t.top.Close(), t.Root.Close()) }

func (t tree) Lstat(name string) (fs.FileInfo, error) {
	f, err := openBelow(t.top, name, onlyPath)
	if isAbsent(err) {
		return nil, err
	} else if err != nil {
		return t.Root.Lstat(name)
	}
	defer f.Close()
	return f.Stat()
}

// openToRead takes flags besides os.O_RDONLY.
func (t tree) openToRead(p Path, flags int) (*os.File, error) {
	if f, err := openBelow(t.top, string(p), flags); err == nil {
		return f, nil
	}
	return t.OpenFile(string(p), flags, 0)
}

// isPlainDir reports whether p is known to be a directory that no symbolic link leads to.
func (t tree) isPlainDir(p Path) bool {
	f, err := openBelow(t.top, string(p), onlyPath|platform.Directory)
	return err == nil && f.Close() == nil
}
