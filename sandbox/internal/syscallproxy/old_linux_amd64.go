package syscallproxy

import "golang.org/x/sys/unix"

// oldChanges are the system calls that newer architectures have dropped in favour of their *at forms.
func oldChanges() map[uint32]change {
	const microsecond = 1000
	return map[uint32]change{
		unix.SYS_CHMOD:     {byPath, 0, readMode},
		unix.SYS_CHOWN:     {byPath, 0, readOwner},
		unix.SYS_LCHOWN:    {byLinkPath, 0, readOwner},
		unix.SYS_UTIME:     {byPath, 0, readTimes(0)},
		unix.SYS_UTIMES:    {byPath, 0, readTimes(microsecond)},
		unix.SYS_FUTIMESAT: {byDirAndPath, 0, readTimes(microsecond)},
	}
}

func oldOpens() []uint32 { return []uint32{unix.SYS_OPEN} }
