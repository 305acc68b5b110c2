package tracer

import "golang.org/x/sys/unix"

var filtered = []uint32{unix.SYS_UNLINK, unix.SYS_UNLINKAT, unix.SYS_RMDIR, unix.SYS_RENAME, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}

func resultRegister(r *unix.PtraceRegs) *uint64 { return &r.Rax }

func decode(tid int, number int64, a [6]uint64) call {
	const cwd = 1<<32 + unix.AT_FDCWD
	c := call{tid: tid, number: number, args: a, flags: func(r *unix.PtraceRegs) *uint64 { return &r.Rdx }}
	switch number {
	case unix.SYS_UNLINK:
		c.number, c.args = unix.SYS_UNLINKAT, [6]uint64{cwd, a[0]}
	case unix.SYS_RMDIR:
		c.number, c.args = unix.SYS_UNLINKAT, [6]uint64{cwd, a[0], unix.AT_REMOVEDIR}
	case unix.SYS_RENAME:
		c.number, c.args = unix.SYS_RENAMEAT, [6]uint64{cwd, a[0], cwd, a[1]}
	case unix.SYS_STAT, unix.SYS_LSTAT:
		c.number, c.args = unix.SYS_NEWFSTATAT, [6]uint64{cwd, a[0]}
	case unix.SYS_OPEN:
		c.number, c.args = unix.SYS_OPENAT, [6]uint64{cwd, a[0], a[1], a[2]}
		c.flags = func(r *unix.PtraceRegs) *uint64 { return &r.Rsi }
	}
	return c
}
