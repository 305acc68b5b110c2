//go:build linux

package rootfs

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A Survey separates the system's world-readable configuration from the rest. It is needed
// when the command runs as user 0, which can read root's files without any capability.
type Survey struct {
	// publicEtc is what Landlock grants instead of all of /etc. Its rules are tied to files and
	// not to names, so a replacement for /etc/shadow is as closed as the original.
	publicEtc []string
	// private must be hidden by mounts, because it is below /usr, which Landlock grants as a whole.
	private []string
}

// TakeSurvey walks /etc and /usr/local/etc.
func TakeSurvey() *Survey {
	var s Survey
	s.publicEtc, _ = sortByMode(unix.AT_FDCWD, "/etc", "/etc")
	_, s.private = sortByMode(unix.AT_FDCWD, "/usr/local/etc", "/usr/local/etc")
	return &s
}

// sortByMode splits the directory name in parent into the largest parts that
// everyone may read, and the rest.
func sortByMode(parent int, name, path string) (public, private []string) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, []string{path}
	}
	defer unix.Close(fd)
	names, err := namesBesideLinks(fd)
	if err != nil {
		return nil, []string{path}
	}
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT == unix.S_IFLNK {
			continue
		}
		isDir := stat.Mode&unix.S_IFMT == unix.S_IFDIR
		switch child := path + "/" + name; {
		case stat.Mode&unix.S_IROTH == 0, isDir && stat.Mode&unix.S_IXOTH == 0:
			private = append(private, child)
		case isDir:
			open, closed := sortByMode(fd, name, child)
			public, private = append(public, open...), append(private, closed...)
		default:
			public = append(public, child)
		}
	}
	if len(private) == 0 && parent != unix.AT_FDCWD {
		return []string{path}, nil
	}
	return public, private
}

// namesBesideLinks lists a directory without its symbolic links, which make up most of /etc.
// It runs at every start as root, and os.ReadDir would allocate for each entry.
func namesBesideLinks(fd int) ([]string, error) {
	const lengthAt, typeAt, nameAt = 16, 18, 19 // in struct linux_dirent64
	var names []string
	var buf [8 << 10]byte
	for {
		n, err := unix.Getdents(fd, buf[:])
		if n <= 0 {
			return names, err
		}
		for b := buf[:n]; len(b) > 0; b = b[binary.NativeEndian.Uint16(b[lengthAt:]):] {
			name, _, _ := bytes.Cut(b[nameAt:], []byte{0})
			if b[typeAt] != unix.DT_LNK && string(name) != "." && string(name) != ".." {
				names = append(names, string(name))
			}
		}
	}
}
