package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// A copy survives a write to the original and a hard link does not, but a copy costs time and disk space.
const (
	// copyBudget is how much one snapshot copies before it turns to hard links.
	copyBudget = 32 << 20
	// crossDeviceBudget is how much the pool may hold in copies for one snapshot where no hard link can be made.
	crossDeviceBudget = 1 << 30
	// fileCost is charged for each file besides its size, since making a file takes time too.
	fileCost = 16 << 10
)

// poolName includes the inode and size, so that a damaged file is never mistaken for an intact one of the
// same name.
func (f objectFile) poolName() string {
	return fmt.Sprintf("%s.%d.%d", strings.Replace(f.Name, "/", "-", 1), f.Inode, f.Size)
}

// A pool holds object files, each of them once for all snapshots.
type pool struct {
	dir string

	held    int64 // the bytes of this snapshot that are in the pool
	copied  int64 // against copyBudget
	linked  int64 // the bytes that got a new hard link
	skipped int64 // the bytes that are not in the pool

	cannotReflink bool
}

// addAll keeps the object files of a repository. The newest come first, as they are the least likely to have been pushed.
func (p *pool) addAll(r *repository) error {
	var missing []objectFile
	for _, f := range r.Objects {
		if info, err := os.Lstat(path.Join(p.dir, f.poolName())); err == nil && info.Size() == f.Size {
			p.held += f.Size
		} else {
			missing = append(missing, f)
		}
	}
	slices.SortFunc(missing, func(a, b objectFile) int { return cmp.Compare(b.modified, a.modified) })
	d, err := openDir(r.Dir, false)
	if err != nil {
		return err
	}
	defer d.close()
	for _, f := range missing {
		if err := p.add(d, f); err != nil {
			return err
		}
	}
	return nil
}

// add keeps a file in the safest way that it can afford. If it is interrupted, the file has the wrong size and is added again.
func (p *pool) add(gitDir dir, f objectFile) error {
	from, info, err := gitDir.open("objects/" + f.Name)
	if err != nil {
		return err
	}
	defer from.Close()
	name := path.Join(p.dir, f.poolName())
	// A file that is there may be a hard link, which must not be written to.
	if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	clone := func(to *os.File) error { return reflink(to, from) }
	duplicate := func(to *os.File) error {
		_, err := io.CopyN(to, from, f.Size)
		return err
	}
	p.cannotReflink = p.cannotReflink || create(name, clone) != nil
	switch {
	case !p.cannotReflink:
	case p.copied+f.Size+fileCost <= copyBudget && create(name, duplicate) == nil:
		p.copied += f.Size + fileCost
	case link(f.path, name, info):
		p.linked += f.Size
	case p.held+f.Size > crossDeviceBudget || create(name, duplicate) != nil:
		p.skipped += f.Size
		return nil
	}
	p.held += f.Size
	return nil
}

func create(name string, fill func(*os.File) error) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	if err = errors.Join(fill(f), f.Close()); err != nil {
		os.Remove(name)
	}
	return err
}

// link makes a hard link, and keeps it only if the path still led to the file that was opened.
func link(from, to string, opened fs.FileInfo) bool {
	if os.Link(from, to) != nil {
		return false
	}
	info, err := os.Lstat(to)
	if err != nil || !os.SameFile(info, opened) {
		os.Remove(to)
		return false
	}
	return true
}
