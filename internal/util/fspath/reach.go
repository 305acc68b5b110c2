package fspath

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Real returns path as an absolute path with no symbolic links in it. The file need not exist.
func Real(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	route, err := Resolve(path)
	return route.Real, err
}

// InReach reports whether someone who can write within the writable directories
// controls what is found at path. A path that can't be resolved counts as in reach.
func InReach(path string, writable []string) bool {
	route, err := Resolve(path)
	return err != nil || route.Touches(writable...)
}

// WithLinks returns the real path of a file, followed by each symbolic link on the way to it.
func WithLinks(path string) []string {
	route, err := Resolve(path)
	if err != nil {
		return []string{path}
	}
	paths := []string{route.Real}
	for _, link := range route.Links {
		paths = append(paths, link.Path)
	}
	return paths
}

// IsProgram reports whether path leads to a regular file that has an execute bit.
func IsProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// ReadNoLinks reads a regular file of at most maxSize bytes. It fails if any part of
// path is a symbolic link, so a running sandbox can't redirect it to another file.
// The result has spare capacity, so that appending a certificate does not copy it.
func ReadNoLinks(path string, maxSize int64) ([]byte, error) {
	const spare = 4 << 10
	f, err := openNoLinks(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSize {
		return nil, errors.New("not a regular file, or too large")
	}
	data := make([]byte, info.Size(), info.Size()+spare)
	_, err = io.ReadFull(f, data)
	return data, err
}
