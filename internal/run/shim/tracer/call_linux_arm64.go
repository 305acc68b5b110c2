package tracer

import "golang.org/x/sys/unix"

var filtered = []uint32{unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}

func resultRegister(r *unix.PtraceRegs) *uint64 { return &r.Regs[0] }

func decode(tid int, number int64, args [6]uint64) call {
	return call{tid: tid, number: number, args: args, flags: func(r *unix.PtraceRegs) *uint64 { return &r.Regs[2] }}
}
