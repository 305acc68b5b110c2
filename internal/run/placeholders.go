package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// placeholderFiles are the credentials' files. Runs share a private home and not
// their placeholders, so each is shown over a file that stays empty.
func (s *session) placeholderFiles() (furnishing, error) {
	f := furnishing{files: map[string][]byte{}}
	for path, text := range s.broker.Files() {
		dir, err := realPath(s.project.Home)
		if err != nil {
			return f, err
		}
		name := strings.TrimPrefix(path, s.project.Home+"/")
		if home := s.privateHome(); home.store != "" {
			if err := home.touch(name); err != nil {
				f.notes = append(f.notes, fmt.Sprintf("can't make ~/%s in the private home: %q", name, err))
			}
		}
		f.files[filepath.Join(dir, name)] = text
	}
	return f, nil
}

// touch makes an empty file, unless the name is taken. Replacing one would drop another run's mount on it.
func (h *privateHome) touch(name string) error {
	root, err := os.OpenRoot(h.store)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return f.Close()
}
