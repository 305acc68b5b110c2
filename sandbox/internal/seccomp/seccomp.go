//go:build linux

// Package seccomp filters a sandbox's system calls. A filter is a small BPF program that the
// kernel runs on every call's number and arguments. It can allow the call, make it fail, or
// pause it until another process answers through a Listener.
//
// Restrict installs the filter that every sandbox has. It closes the kernel interfaces that
// a confined process has no use for and that namespaces and Landlock don't cover.
package seccomp

import (
	"runtime"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Offsets in struct seccomp_data. An argument's offset is that of its low half
// on a little-endian machine: the kernel reads each one tested here as 32 bits.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

// x32Calls is where the call numbers of x86-64's x32 ABI begin. arm64 has no call so high.
const x32Calls = 0x40000000

// A test looks at one argument of a call.
type test uint8

const (
	always test = iota
	isOneOf
	isNoneOf
	hasBit
)

// A rule fails some calls with an error.
type rule struct {
	calls  []call
	errno  unix.Errno
	test   test
	arg    uint32
	values []uint32
}

// Options adapt the filter to the other layers.
type Options struct {
	// RefuseGroupKill makes kill(0, …) fail. The command shares its process
	// group with processes outside, and Landlock shields them only from ABI 6 on.
	RefuseGroupKill bool
}

func rules(o Options) []rule {
	const initPID = 1
	list := []rule{
		// ENOSYS makes language runtimes fall back to older calls. io_uring would bypass the
		// filter, and clone3 passes its flags in memory, where a filter can't see them.
		{errno: unix.ENOSYS, calls: []call{
			sysIOUringSetup, sysIOUringEnter, sysIOUringRegister, sysClone3,
		}},
		{errno: unix.EPERM, calls: []call{
			sysBPF, sysPerfEventOpen, sysUserfaultfd, sysFanotifyInit,
			sysKeyctl, sysAddKey, sysRequestKey,
			sysMount, sysUmount2, sysPivotRoot, sysOpenTree, sysOpenTreeAttr,
			sysMoveMount, sysMountSetattr, sysFsopen, sysFsconfig, sysFsmount,
			sysFspick, sysSetns, sysOpenByHandleAt,
			sysInitModule, sysFinitModule, sysDeleteModule, sysKexecLoad,
			sysKexecFileLoad, sysSyslog, sysQuotactl, sysQuotactlFD,
		}},
		// A new user namespace would bring every capability back.
		{errno: unix.EPERM, calls: []call{sysClone, sysUnshare}, test: hasBit, values: []uint32{unix.CLONE_NEWUSER}},
		// Other families, vsock above all, need not respect the network namespace.
		{
			errno: unix.EAFNOSUPPORT, calls: []call{sysSocket, sysSocketpair}, test: isNoneOf,
			values: []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK},
		},
		// These type into the user's terminal, or take it over.
		{
			errno: unix.EPERM, calls: []call{sysIoctl}, test: isOneOf, arg: 1,
			values: []uint32{unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD},
		},
		// These would let the command debug init or change its resource limits.
		{errno: unix.EPERM, calls: []call{sysPtrace}, test: isOneOf, arg: 1, values: []uint32{initPID}},
		{errno: unix.EPERM, test: isOneOf, values: []uint32{initPID}, calls: []call{
			sysProcessVMReadv, sysProcessVMWritev, sysPidfdOpen, sysPrlimit64,
		}},
	}
	if o.RefuseGroupKill {
		list = append(list, rule{errno: unix.EPERM, calls: []call{sysKill}, test: isOneOf, values: []uint32{0}})
	}
	return list
}

var allow = bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}

func fail(errno unix.Errno) bpf.Instruction {
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
}

func load(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }

// program assembles the rules into BPF. No system call is in two rules, so each rule's
// body can end in a verdict. A call from another architecture kills the process,
// because its number would mean something else.
func program(a arch, list []rule) []bpf.Instruction {
	p := []bpf.Instruction{
		load(offsetArch),
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: architectures[a].audit, SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		load(offsetNumber),
		bpf.JumpIf{Cond: bpf.JumpGreaterOrEqual, Val: x32Calls, SkipFalse: 1},
		fail(unix.ENOSYS),
	}
	for _, r := range list {
		calls, body := make([]uint32, len(r.calls)), r.body()
		for i, c := range r.calls {
			calls[i] = c.on[a]
		}
		p = append(p, anyOf(bpf.JumpEqual, calls, len(body))...)
		p = append(p, body...)
	}
	return append(p, allow)
}

// anyOf falls through if the condition holds for one of values, and otherwise
// skips the given number of instructions.
func anyOf(cond bpf.JumpTest, values []uint32, skip int) []bpf.Instruction {
	var p []bpf.Instruction
	for i, v := range values {
		jump := bpf.JumpIf{Cond: cond, Val: v, SkipTrue: uint8(len(values) - 1 - i)}
		if i == len(values)-1 {
			jump.SkipFalse = uint8(skip)
		}
		p = append(p, jump)
	}
	return p
}

func (r rule) body() []bpf.Instruction {
	cond, hit, miss := bpf.JumpEqual, fail(r.errno), bpf.Instruction(allow)
	switch r.test {
	case always:
		return []bpf.Instruction{hit}
	case isNoneOf:
		hit, miss = miss, hit
	case hasBit:
		cond = bpf.JumpBitsSet
	case isOneOf:
	}
	p := append([]bpf.Instruction{load(offsetArgs + 8*r.arg)}, anyOf(cond, r.values, 1)...)
	return append(p, hit, miss)
}

// Restrict permanently filters the calling thread and its descendants. The thread must
// be locked to its goroutine and have no_new_privs set.
func Restrict(o Options) error {
	a, err := archOf(runtime.GOARCH)
	if err != nil {
		return err
	}
	_, err = install(program(a, rules(o)), 0)
	return err
}

func install(p []bpf.Instruction, flags uintptr) (int, error) {
	raw, err := bpf.Assemble(p)
	if err != nil {
		return 0, err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		filter[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	prog := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}
