//go:build linux

package execwatch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The kernel reads headSize bytes of a script to find its interpreter. That may be a script
// too, up to maxDepth deep.
const headSize, maxDepth = 256, 5

// interpreters returns the commands that the kernel runs for a script. These cause no exec
// of their own, so nothing else would see them. Each is listed under every name of its program.
func (t *thread) interpreters(script *found, name string, args []string) (commands [][]string, err error) {
	rest := args[min(1, len(args)):]
	for range maxDepth {
		line, err := script.shebang()
		if line == nil {
			return commands, err
		}
		rest = slices.Concat(line[1:], []string{cmp.Or(name, script.names[0])}, rest)
		name = line[0]
		commands = append(commands, append([]string{name}, rest...))
		var errno unix.Errno
		if script, errno = t.find(unix.AT_FDCWD, name); errno != 0 {
			break
		}
		defer script.close()
		for _, other := range script.names {
			if other != name {
				commands = append(commands, append([]string{other}, rest...))
			}
		}
	}
	return commands, nil
}

// shebang returns a script's interpreter and the one argument that it may have.
func (f *found) shebang() ([]string, error) {
	if f.fd < 0 {
		return nil, f.err
	}
	// Without O_NONBLOCK, a process that holds a lease on the file could make this open wait.
	fd, err := unix.Open(ownLink(f.fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil && (int(f.stat.Uid) == os.Geteuid() || !errors.Is(err, os.ErrPermission)) {
		// The kernel can still read the script, and the command may have caused this failure to hide it.
		return nil, fmt.Errorf("its file can't be read: %w", err)
	} else if err != nil {
		return nil, nil //nolint:nilerr // some systems have programs that may only be executed
	}
	defer unix.Close(fd)
	var head [headSize]byte
	n, err := unix.Read(fd, head[:])
	if err != nil {
		return nil, fmt.Errorf("its file can't be read: %w", err)
	}
	return parseShebang(string(head[:n])), nil
}

func parseShebang(head string) []string {
	line, ok := strings.CutPrefix(head, "#!")
	if end := strings.IndexAny(line, "\n\x00"); end >= 0 {
		line = line[:end]
	}
	if line = strings.Trim(line, " \t"); !ok || line == "" {
		return nil
	}
	if i := strings.IndexAny(line, " \t"); i >= 0 {
		return []string{line[:i], strings.TrimLeft(line[i:], " \t")}
	}
	return []string{line}
}
