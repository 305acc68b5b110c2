package changeset

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/platform"
)

// A Type is a kind of file. The zero Type means that nothing has the name.
type Type string

// These are the types.
const (
	File  Type = "file"
	Link  Type = "link"
	Dir   Type = "dir"
	Other Type = "other" // a socket, pipe or device: never held, but one can be deleted
)

// An Entry describes what one name holds. Two entries are equal if the type, mode and content are.
type Entry struct {
	Type Type        `json:"type,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`   // only the permissions
	Sum  string      `json:"sha256,omitempty"` // of a file's content or a link's target
}

// A Path is relative to a root. It is stored escaped, as it need not be UTF-8.
type Path string

// MarshalText implements encoding.TextMarshaler.
func (p Path) MarshalText() ([]byte, error) {
	return []byte((&url.URL{Path: string(p)}).EscapedPath()), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	s, err := url.PathUnescape(string(text))
	if *p = Path(s); err == nil && !filepath.IsLocal(s) {
		err = errors.New("a path leads out of its root")
	}
	return err
}

// A Place is a path under one of a set's roots. Root 0 is the workspace, and the others are git directories
// outside it.
type Place struct {
	Root int  `json:"root,omitempty"`
	Path Path `json:"path"`
}

// Parent returns the directory that p is in. The parent of a root, whose Path is ".", is that root.
func (p Place) Parent() Place { return Place{p.Root, Path(path.Dir(string(p.Path)))} }

// Child returns the place of a name in the directory p.
func (p Place) Child(name string) Place {
	if p.Path != "." {
		name = string(p.Path) + "/" + name
	}
	return Place{p.Root, Path(name)}
}

// Base returns the last element of p's path.
func (p Place) Base() string { return path.Base(string(p.Path)) }

// compare orders places so that a directory comes just before its contents.
func (p Place) compare(o Place) int {
	same := 0
	for same < len(p.Path) && same < len(o.Path) && p.Path[same] == o.Path[same] {
		same++
	}
	rank := func(p Path) int {
		if same == len(p) {
			return -1
		} else if p[same] == '/' {
			return 0
		}
		return int(p[same])
	}
	return cmp.Or(cmp.Compare(p.Root, o.Root), cmp.Compare(rank(p.Path), rank(o.Path)))
}

// A Change turns the entry at a place from Old into New.
type Change struct {
	Place
	Old Entry `json:"old"`
	New Entry `json:"new"`
	// Raced means that the host changed the file during the run, so the run may not have seen Old. It counts
	// as a conflict.
	Raced bool `json:"raced,omitempty"`
	// Live says that New is the sandbox's private copy of a protected file, which it may change again.
	Live bool `json:"live,omitempty"`
	// Seen means that postern diff has shown the change to the user.
	Seen bool `json:"seen,omitempty"`
}

// Abs returns where a place is on the host.
func (s *Set) Abs(p Place) string { return filepath.Join(s.Roots[p.Root], string(p.Path)) }

// Show returns a place's path from the workspace's root.
func (s *Set) Show(p Place) string {
	rel, _ := filepath.Rel(s.Roots[0], s.Abs(p))
	return rel
}

// InGitDir reports whether a place is in a git directory, and returns its path from there.
func (p Place) InGitDir() (string, bool) {
	_, rest, ok := strings.Cut("/"+string(p.Path)+"/", "/.git/")
	if p.Root > 0 {
		return string(p.Path), true
	}
	return strings.TrimSuffix(rest, "/"), ok
}

func (p Place) isIndex() bool {
	_, ok := p.InGitDir()
	return ok && p.Base() == "index"
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// describe returns the entry at a place. The caller must have checked that no symbolic link leads to it.
func describe(root tree, p Place) (Entry, fs.FileInfo, error) {
	info, err := root.Lstat(string(p.Path))
	if isAbsent(err) {
		return Entry{}, nil, nil
	} else if err != nil {
		return Entry{}, nil, err
	}
	var e Entry
	switch info.Mode().Type() {
	case fs.ModeDir:
		e = Entry{Type: Dir, Mode: info.Mode().Perm()}
	case fs.ModeSymlink:
		var target string
		target, err = root.Readlink(string(p.Path))
		e = Entry{Type: Link, Sum: fmt.Sprintf("%x", sha256.Sum256([]byte(target)))}
	case 0:
		e = Entry{Type: File, Mode: info.Mode().Perm()}
		var f *os.File
		if f, err = openFile(root, p.Path); err == nil {
			e.Sum, err = sum(f, p)
			f.Close()
		} else if errors.Is(err, fs.ErrPermission) {
			e.Sum, err = fmt.Sprintf("unreadable %d %d", info.Size(), info.ModTime().UnixNano()), nil
		}
	default:
		e.Type = Other
	}
	return e, info, err
}

// openFile does not wait on a pipe that has taken a file's place.
func openFile(root tree, p Path) (*os.File, error) {
	return root.openToRead(p, syscall.O_NONBLOCK)
}

var sumBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// sum hashes a file. For git's index it hashes only what is staged, because every git status rewrites the
// rest.
func sum(f *os.File, p Place) (string, error) {
	h := sha256.New()
	if p.isIndex() {
		info, err := f.Stat()
		if err != nil {
			return "", err
		}
		data, entry := make([]byte, min(info.Size(), gitdir.MaxIndexSize)), []byte(nil)
		n, _ := f.ReadAt(data, 0)
		shared, err := gitdir.ReadIndex(data[:n], sha1.Size, func(path string, mode, object []byte) {
			entry = append(append(append(append(entry[:0], mode...), object...), path...), 0)
			h.Write(entry)
		})
		if err == nil && shared == "" {
			return fmt.Sprintf("staged %x", h.Sum(nil)), nil
		}
		h.Reset()
	}
	buf, _ := sumBuffers.Get().(*[32 << 10]byte)
	defer sumBuffers.Put(buf)
	_, err := io.CopyBuffer(h, struct{ io.Reader }{f}, buf[:]) // the file's own WriteTo would allocate another
	return fmt.Sprintf("%x", h.Sum(nil)), err
}

// A hostView reads the host's files without passing through a link.
type hostView struct {
	*Set
	dirs map[Place]bool // caches isDir
}

func (s *Set) view() hostView { return hostView{s, map[Place]bool{}} }

func (v hostView) isDir(p Place) bool {
	if _, known := v.dirs[p]; !known && p.Path != "." {
		if v.dirs[p] = v.hosts[p.Root].isPlainDir(p.Path); !v.dirs[p] && v.isDir(p.Parent()) {
			info, err := v.hosts[p.Root].Lstat(string(p.Path))
			v.dirs[p] = err == nil && info.IsDir()
		}
	}
	return p.Path == "." || v.dirs[p]
}

func (v hostView) entry(p Place) (Entry, error) {
	if !v.isDir(p.Parent()) {
		return Entry{}, nil
	}
	e, _, err := describe(v.hosts[p.Root], p)
	return e, err
}

// Pending returns the changes that the host doesn't have yet, at or below the absolute paths. With no paths,
// it returns all of them.
func (s *Set) Pending(paths []string) ([]Change, error) {
	chosen, err := s.choose(paths)
	return s.StillPending(chosen), err
}

// StillPending returns those of the changes that the host doesn't have.
func (s *Set) StillPending(changes []Change) []Change {
	v := s.view()
	return slices.DeleteFunc(slices.Clone(changes), func(c Change) bool {
		now, err := v.entry(c.Place)
		return err == nil && now == c.New
	})
}

// choose returns the changes at or below the paths, of which a shell's wildcard can give as many as there are changes.
func (s *Set) choose(paths []string) ([]Change, error) {
	if len(paths) == 0 {
		return slices.Clone(s.Changes), nil
	}
	hasChange := map[string]bool{}
	for _, path := range paths {
		hasChange[path] = false
	}
	var chosen []Change
	for _, c := range s.Changes {
		isChosen := false
		for path := range fspath.Ancestors(s.Abs(c.Place)) {
			if _, isNamed := hasChange[path]; isNamed {
				hasChange[path], isChosen = true, true
			}
		}
		if isChosen {
			chosen = append(chosen, c)
		}
	}
	for _, path := range paths {
		if !hasChange[path] {
			return nil, fmt.Errorf("run %s holds no change to %s", s.Run, path)
		}
	}
	return chosen, nil
}

func byPlace(changes []Change) map[Place]Change {
	m := make(map[Place]Change, len(changes))
	for _, c := range changes {
		m[c.Place] = c
	}
	return m
}

func sortChanges(changes []Change) {
	slices.SortFunc(changes, func(a, b Change) int { return a.compare(b.Place) })
}

// readDir returns the names in a directory.
func readDir(root tree, p Path) ([]string, error) {
	f, err := root.openToRead(p, platform.Directory)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// Summarize joins the first few names for a message, and says how many more there are.
func Summarize(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
