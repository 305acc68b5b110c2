package fspath

import (
	"encoding/binary"
	"errors"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A Dirent is a name in a directory, with its type, such as unix.DT_DIR.
type Dirent struct {
	Name string
	Type uint8
}

var direntBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// AppendEntries appends the entries of an open directory, in no order. It is for walks of large trees, where
// an os.File for each directory and os.ReadDir's two allocations for each entry cost as much as the kernel's work.
func AppendEntries(entries []Dirent, dir int) ([]Dirent, error) {
	const lengthAt, typeAt, nameAt = 16, 18, 19 // in struct linux_dirent64
	buf, _ := direntBuffers.Get().(*[32 << 10]byte)
	defer direntBuffers.Put(buf)
	for {
		n, err := unix.Getdents(dir, buf[:])
		if errors.Is(err, unix.EINTR) {
			continue
		} else if n <= 0 {
			return entries, err
		}
		text := string(buf[:n]) // the names share it
		for at := 0; at < n; at += int(binary.NativeEndian.Uint16(buf[at+lengthAt:])) {
			name, _, _ := strings.Cut(text[at+nameAt:], "\x00")
			if name == "." || name == ".." {
				continue
			}
			e := Dirent{name, buf[at+typeAt]}
			if e.Type == unix.DT_UNKNOWN { // some file systems keep no type with the name
				if e, err = EntryAt(dir, name); errors.Is(err, unix.ENOENT) {
					continue
				} else if err != nil {
					return entries, err
				}
			}
			entries = append(entries, e)
		}
	}
}

// EntryAt looks one name up in an open directory.
func EntryAt(dir int, name string) (Dirent, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return Dirent{name, uint8(stat.Mode & unix.S_IFMT >> 12)}, err
}
