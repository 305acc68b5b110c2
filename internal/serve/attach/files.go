package attach

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/session/clientenv"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/textfile"
)

const (
	dirPrefix = "postern-attach-"
	binDir    = "bin"
	homeDir   = "home"
	// scriptMark is the first line of an --env-file. attach replaces only a file that has it.
	scriptMark = "# Written by postern attach.\n"
)

// files tracks what attach writes: a temporary directory, symbolic links to it from the home
// directory, and the --env-file. It never changes the system's or the user's own files.
type files struct {
	dir     string
	roots   []byte            // the root certificates that the container already trusts
	links   map[string]string // for each link, the target that another attach had given it, or ""
	envFile string
	script  []byte // what was written to envFile
}

func newFiles() (*files, error) {
	f := &files{links: map[string]string{}, roots: ownRoots()}
	parent, err := filepath.Abs(os.TempDir())
	if err == nil {
		f.dir, err = os.MkdirTemp(parent, dirPrefix)
	}
	if err == nil {
		// The command may switch to another user, who must be able to read these.
		err = errors.Join(os.Chmod(f.dir, 0o755), f.mkdir(binDir), f.mkdir(clientenv.PythonDir),
			atomicfile.Write(f.path(clientenv.PythonFile), clientenv.SiteCustomize, 0o644))
	}
	if err != nil {
		f.remove()
		return nil, fmt.Errorf("can't make a directory for the CA bundle: %w\n  set TMPDIR to one that can be written, or mount a tmpfs at %s", err, parent)
	}
	// This link puts postern on the command's PATH, for postern why.
	if self, err := os.Executable(); err == nil {
		_ = os.Symlink(self, f.path(binDir, "postern"))
	}
	return f, nil
}

// ownRoots returns the root certificates that the container's programs trust now, if any.
func ownRoots() []byte {
	for _, path := range append([]string{os.Getenv("SSL_CERT_FILE")}, clientenv.SystemBundles...) {
		if text, err := os.ReadFile(path); err == nil {
			return certificatesIn(text)
		}
	}
	return nil
}

// certificatesIn drops everything but certificates, such as a private key, since anyone may read the CA bundle.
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

// trust writes the CA bundle: the container's own roots, and then the server's.
func (f *files) trust(roots string) error {
	return atomicfile.Write(f.path(clientenv.Bundle), slices.Concat(f.roots, []byte(roots)), 0o644)
}

// link writes a placeholder file in attach's directory and puts a symbolic link in the home directory.
// A later attach can tell such a link from a file of the user's.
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
		_ = os.Remove(link) // if this fails, so does Symlink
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

// export writes the --env-file, unless a file that attach did not write is there.
func (f *files) export(path string, text []byte) error {
	old, _ := textfile.Read(path, maxSetupSize)
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 0 && !bytes.HasPrefix(old, []byte(scriptMark))) {
		return fmt.Errorf("%s exists, and attach did not write it; name another file", path)
	}
	f.envFile, f.script = path, text
	return atomicfile.Write(path, text, 0o644)
}

// remove deletes what attach wrote, unless something else has replaced it since.
func (f *files) remove() {
	for link, before := range f.links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, f.path(homeDir)) && os.Remove(link) == nil {
			if _, err := os.Stat(before); err == nil {
				_ = os.Symlink(before, link)
			}
		}
	}
	if text, err := os.ReadFile(f.envFile); err == nil && bytes.Equal(text, f.script) {
		os.Remove(f.envFile)
	}
	os.RemoveAll(f.dir)
}
