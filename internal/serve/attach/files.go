package attach

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/session/clientenv"
	"github.com/postern/postern/internal/util/atomicfile"
)

const (
	dirPrefix = "postern-attach-"
	binDir    = "bin"
	homeDir   = "home"
	// scriptMark begins an --env-file, and tells it from a file that must not be replaced.
	scriptMark = "# Written by postern attach.\n"
)

// files are what attach writes: a directory of its own, links to that from the
// home, and the --env-file. The system's files and the user's are left as they are.
type files struct {
	dir    string
	roots  []byte            // the container's own
	links  map[string]string // by path, the target that another attach had given each link, or ""
	script struct {
		path string
		text []byte
	}
}

func newFiles() (*files, error) {
	f := &files{links: map[string]string{}, roots: ownRoots()}
	parent, err := filepath.Abs(os.TempDir())
	if err == nil {
		f.dir, err = os.MkdirTemp(parent, dirPrefix)
	}
	if err == nil {
		// The command may go on as another user.
		err = errors.Join(os.Chmod(f.dir, 0o755), f.mkdir(binDir), f.mkdir(clientenv.PythonDir),
			atomicfile.Write(f.path(clientenv.PythonFile), clientenv.SiteCustomize, 0o644))
	}
	if err != nil {
		f.remove()
		return nil, fmt.Errorf("can't make a directory for the CA bundle: %w\n  set TMPDIR to one that can be written, or mount a tmpfs at %s", err, parent)
	}
	// Without the link, postern why needs its full path.
	if self, err := os.Executable(); err == nil {
		_ = os.Symlink(self, f.path(binDir, "postern"))
	}
	return f, nil
}

// ownRoots returns those that the container's clients trust now, if there are any.
func ownRoots() []byte {
	for _, path := range append([]string{os.Getenv("SSL_CERT_FILE")}, clientenv.SystemBundles...) {
		if text, err := os.ReadFile(path); err == nil {
			return certificatesIn(text)
		}
	}
	return nil
}

// certificatesIn leaves out all else, such as a private key: anyone may read the bundle.
func certificatesIn(text []byte) (kept []byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			kept = append(kept, pem.EncodeToMemory(block)...)
		}
	}
	return kept
}

func (f *files) path(names ...string) string { return filepath.Join(f.dir, filepath.Join(names...)) }

func (f *files) mkdir(name string) error {
	return errors.Join(os.Mkdir(f.path(name), 0o755), os.Chmod(f.path(name), 0o755))
}

// trust writes the bundle, with roots after the container's own.
func (f *files) trust(roots string) error {
	return atomicfile.Write(f.path(clientenv.Bundle), slices.Concat(f.roots, []byte(roots)), 0o644)
}

// place puts the credentials' files in the home, and says which it can't.
func (f *files) place(texts map[string]string) (problems []error) {
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		if err := f.link(name, texts[name]); err != nil {
			problems = append(problems, fmt.Errorf("~/%s has no placeholder: %w", name, err))
		}
	}
	return problems
}

// link leaves in the home only a link, which a later attach can tell from the user's own file.
func (f *files) link(name, text string) error {
	home, err := os.UserHomeDir()
	if err != nil {
		return err
	}
	own, link := f.path(homeDir, name), filepath.Join(home, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(own), 0o700), atomicfile.Write(own, []byte(text), 0o600)); err != nil {
		return err
	}
	before, _ := os.Readlink(link)
	if before == own {
		return nil
	} else if strings.Contains(before, string(os.PathSeparator)+dirPrefix) {
		_ = os.Remove(link) // or Symlink tells
	}
	if err = os.MkdirAll(filepath.Dir(link), 0o700); err == nil {
		err = os.Symlink(own, link)
	}
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("it exists, and is left as it is; what it should hold is in %s", own)
	} else if err == nil {
		f.links[link] = before
	}
	return err
}

// export writes the --env-file, unless another's file is there.
func (f *files) export(path string, text []byte) error {
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 0 && !beginsWith(path, scriptMark)) {
		return fmt.Errorf("%s exists, and attach did not write it; name another file", path)
	}
	f.script.path, f.script.text = path, text
	return atomicfile.Write(path, text, 0o644)
}

func beginsWith(path, mark string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(mark))))
	return string(start) == mark
}

// remove takes away whatever is still this attach's own.
func (f *files) remove() {
	for link, before := range f.links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, f.path(homeDir)) && os.Remove(link) == nil {
			if _, err := os.Stat(before); err == nil {
				_ = os.Symlink(before, link)
			}
		}
	}
	if text, err := os.ReadFile(f.script.path); err == nil && bytes.Equal(text, f.script.text) {
		os.Remove(f.script.path)
	}
	os.RemoveAll(f.dir)
}
