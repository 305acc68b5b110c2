package mask

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
)

// Read returns the start of a regular file, of which Mask needs no more.
func Read(path string) ([]byte, error) {
	f, err := platform.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|platform.NoFollow, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}

// Templates returns the text of the templates beside a file and at the top of its workspace, as for Masker.Known. It
// follows no link, with which a sandbox could pass the file itself off as its template.
func Templates(path, root string) string {
	var all [][]byte
	for _, file := range []string{path, filepath.Join(filepath.Dir(path), ".env"), filepath.Join(root, ".env")} {
		for _, suffix := range templates[:4] {
			data, _ := Read(file + "." + suffix)
			text, _ := textfile.Decode(data)
			all = append(all, []byte(text))
		}
	}
	return string(bytes.Join(all, []byte("\n")))
}
