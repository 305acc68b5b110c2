package doctor

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Gather reads this machine's facts.
func Gather() Facts {
	f := readFacts(os.DirFS("/"), os.Getenv)
	abi, err := landlockABI()
	f.LandlockABI, f.LandlockOff = abi, errors.Is(err, unix.EOPNOTSUPP)
	f.Program, _ = os.Executable()
	f.Replaceable = replaceable(f.Program)
	return f
}

func landlockABI() (int, error) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, errno
	}
	return int(abi), nil
}

// replaceable reports whether anybody but root may write to a path or a directory above it.
func replaceable(path string) bool {
	for ; ; path = filepath.Dir(path) {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Uid != 0 || stat.Mode&0o002 != 0 || stat.Mode&0o020 != 0 && stat.Gid != 0 {
			return true
		} else if path == filepath.Dir(path) {
			return false
		}
	}
}
