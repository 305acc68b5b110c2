package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
)

// A Source is a directory from which a bundle is built. Only the files that the policy names go in, so other
// files there stay private.
type Source struct {
	// Files are those that have been read. Each is read once, so what was checked is what is signed.
	Files map[string][]byte

	dir string // free of links
}

// NewSource reads dir's policy.
func NewSource(dir string) (*Source, error) {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory; give the one that holds %s", dir, PolicyFile)
	}
	target, err := filepath.Abs(dir)
	if err == nil {
		target, err = filepath.EvalSymlinks(target)
	}
	s := &Source{Files: map[string][]byte{}, dir: target}
	if err == nil {
		_, err = s.Read(PolicyFile)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no %s, which is where a bundle's policy begins", filepath.Join(dir, PolicyFile))
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, PolicyFile), err)
	}
	return s, nil
}

// Read adds a file to the bundle, and returns it.
func (s *Source) Read(path string) ([]byte, error) {
	if data, ok := s.Files[path]; ok {
		return data, nil
	} else if err := checkPath(path); err != nil {
		return nil, err
	}
	target, err := filepath.EvalSymlinks(filepath.Join(s.dir, path))
	if err != nil {
		return nil, err
	} else if !fspath.Within(target, s.dir) {
		return nil, errors.New("it is a link to somewhere outside the bundle's directory; copy the file in")
	}
	data, err := textfile.Read(target, MaxSize)
	if err != nil {
		return nil, err
	} else if holdsSecretKey(data) {
		return nil, errors.New("it holds a secret key, and a bundle is public; take the key out")
	}
	s.Files[path] = data
	return data, nil
}

// Presets returns the names of the directory's presets.
func (s *Source) Presets() ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, PresetDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, e := range entries {
		// Editors keep their locks and backups in files that start with a dot.
		if name, ok := strings.CutSuffix(e.Name(), ".hcl"); ok && e.Name()[0] != '.' {
			names = append(names, name)
		}
	}
	return names, err
}

// PresetPath is where a bundle has the preset of that name.
func PresetPath(name string) string { return PresetDir + "/" + name + ".hcl" }
