//go:build linux

package syscallproxy

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/sandbox/internal/lockdown"
	"github.com/postern/postern/sandbox/internal/seccomp"
)

// Options adapt the filter to the kernel and to the thread that takes it.
type Options struct {
	LandlockABI int
	Execs       bool // intercept execs too
	// Thread is the thread of init (Process) that starts the command. Landlock treats it as part of
	// the sandbox, but it shares memory with init's unconfined threads, so the filter protects it.
	Process, Thread int
}

// Values that x/sys/unix lacks.
const (
	fioAsync, fioSetOwn    = 0x5452, 0x8901
	fsGetXattr, fsFiemap   = 0x801c581f, 0xc020660b
	ioprioProcess          = 1
	terminalIoctls         = 'T' << 8
	socketIoctls           = 0x89 << 8
	firstUnreviewed        = unix.SYS_SETXATTRAT
	socketTypeMask, ioType = 0xf, 0xff00
)

// These short names keep the rules below readable.
var call, arg, allow, fail, intercept = seccomp.Call, seccomp.Arg, seccomp.Allow, seccomp.Fail, seccomp.Notify

// Filter returns the program to install on top of seccomp.Restrict's, whose refusals take priority.
func Filter(o Options) seccomp.Code {
	p := slices.Concat(
		// A system call that is newer than this filter may be one that Landlock does not check.
		seccomp.FailFrom(firstUnreviewed),
		networkRules(), processRules(o), fileRules(o),
	)
	if o.Execs {
		p = append(p, call(unix.SYS_EXECVE, unix.SYS_EXECVEAT)(intercept())...)
	}
	return append(p, allow()...)
}

// networkRules make connect, which is intercepted, the only way for a socket to reach a peer.
func networkRules() seccomp.Code {
	kind, noOption := arg(1).Bits(socketTypeMask), fail(unix.ENOPROTOOPT)
	return slices.Concat(
		call(unix.SYS_SOCKET, unix.SYS_SOCKETPAIR)(
			// Datagram sockets are refused, because each send can name a new destination.
			arg(0).Is(unix.AF_UNIX)(kind.Is(unix.SOCK_STREAM, unix.SOCK_SEQPACKET)(allow()), fail(unix.EACCES)),
			arg(0).Is(unix.AF_INET, unix.AF_INET6)(
				kind.Is(unix.SOCK_STREAM)(arg(2).Is(0, unix.IPPROTO_TCP)(allow()), fail(unix.EPROTONOSUPPORT)), fail(unix.EACCES)),
			fail(unix.EAFNOSUPPORT)),
		call(unix.SYS_CONNECT)(intercept()),
		// A listener would be on the host's network.
		call(unix.SYS_BIND, unix.SYS_LISTEN)(fail(unix.EACCES)),
		// TCP Fast Open connects as it sends.
		call(unix.SYS_SENDTO, unix.SYS_SENDMMSG)(arg(3).Has(unix.MSG_FASTOPEN)(fail(unix.EOPNOTSUPP))),
		call(unix.SYS_SENDMSG)(arg(2).Has(unix.MSG_FASTOPEN)(fail(unix.EOPNOTSUPP))),
		// Source routes and devices would take packets off the loopback.
		call(unix.SYS_SETSOCKOPT)(
			arg(1).Is(unix.SOL_SOCKET)(arg(2).Is(unix.SO_BINDTODEVICE, unix.SO_BINDTOIFINDEX)(noOption), allow()),
			arg(1).Is(unix.SOL_TCP)(arg(2).Is(unix.TCP_ULP, unix.TCP_FASTOPEN_CONNECT)(noOption), allow()),
			arg(1).Is(unix.SOL_IP)(arg(2).Is(unix.IP_TOS, unix.IP_TTL, unix.IP_RECVERR, unix.IP_MTU_DISCOVER, unix.IP_BIND_ADDRESS_NO_PORT)(allow())),
			arg(1).Is(unix.SOL_IPV6)(arg(2).Is(unix.IPV6_V6ONLY, unix.IPV6_TCLASS, unix.IPV6_UNICAST_HOPS, unix.IPV6_RECVERR)(allow())),
			noOption),
		// Once the owner has exited, the command could use a listener of its own to continue intercepted calls.
		call(unix.SYS_SECCOMP)(arg(1).Has(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)(fail(unix.EBUSY))),
	)
}

// processRules do what PID and IPC namespaces would.
func processRules(o Options) seccomp.Code {
	refuse, starter := fail(unix.EPERM), uint32(o.Thread)
	p := slices.Concat(
		call(unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
			unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK)(fail(unix.ENOSYS)),
		call(unix.SYS_PIDFD_GETFD)(refuse),
		call(unix.SYS_PTRACE)(arg(1).Is(starter)(refuse)),
		call(unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_OPEN, unix.SYS_KILL, unix.SYS_TKILL,
			unix.SYS_RT_SIGQUEUEINFO)(arg(0).Is(starter)(refuse)),
		call(unix.SYS_TGKILL, unix.SYS_RT_TGSIGQUEUEINFO)(arg(0).Is(uint32(o.Process))(
			arg(2).Is(uint32(unix.SIGURG))(allow()), // Go's runtime sends this, and can't wait
			refuse)),
		// The owner could not read the memory of a process that is not dumpable, so this reports success and does nothing.
		call(unix.SYS_PRCTL)(arg(0).Is(unix.PR_SET_DUMPABLE)(arg(1).Is(0)(fail(0)))),
		call(unix.SYS_PRLIMIT64, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER,
			unix.SYS_SCHED_SETATTR)(arg(0).Is(0)(allow()), intercept()),
		call(unix.SYS_SETPRIORITY)(arg(0).Is(unix.PRIO_PROCESS)(arg(1).Is(0)(allow()), intercept()), refuse),
		call(unix.SYS_IOPRIO_SET)(arg(0).Is(ioprioProcess)(arg(1).Is(0)(allow()), intercept()), refuse),
	)
	if o.LandlockABI >= lockdown.ScopesSignals {
		return p
	}
	return slices.Concat(p,
		call(unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO)(intercept()),
		call(unix.SYS_PIDFD_SEND_SIGNAL)(fail(unix.ENOSYS)),
		// These make the kernel send a signal to a chosen process when a file is ready.
		call(unix.SYS_FCNTL)(
			arg(1).Is(unix.F_SETOWN, unix.F_SETOWN_EX)(refuse),
			arg(1).Is(unix.F_SETFL)(arg(2).Has(unix.O_ASYNC)(refuse))),
		call(unix.SYS_IOCTL)(arg(1).Is(fioAsync, fioSetOwn, unix.SIOCSPGRP)(refuse)),
	)
}

// fileRules close the gaps in Landlock that read-only mounts would otherwise close.
func fileRules(o Options) seccomp.Code {
	flags := func(f seccomp.Field) seccomp.Code {
		// Access mode 3 opens a file for ioctl alone, and Landlock lets that pass.
		p := f.Bits(unix.O_ACCMODE | unix.O_PATH).Is(unix.O_ACCMODE)(fail(unix.EACCES))
		if o.LandlockABI < lockdown.Truncates {
			p = append(p, f.Bits(unix.O_ACCMODE|unix.O_TRUNC).Is(unix.O_RDONLY|unix.O_TRUNC)(fail(unix.EACCES))...)
		}
		return p
	}
	intercepted := changes()
	if o.LandlockABI >= lockdown.Truncates {
		delete(intercepted, unix.SYS_TRUNCATE)
	}
	return slices.Concat(
		call(unix.SYS_OPENAT2)(fail(unix.ENOSYS)), // its flags are in memory
		call(slices.Sorted(maps.Keys(intercepted))...)(intercept()),
		call(unix.SYS_OPENAT)(flags(arg(2))),
		call(oldOpens()...)(flags(arg(1))),
		// File systems have many requests that change a file which is open only for reading.
		call(unix.SYS_IOCTL)(
			arg(1).Is(unix.TIOCGPTPEER)(intercept()),
			arg(1).Bits(ioType).Is(terminalIoctls, socketIoctls)(allow()),
			arg(1).Is(unix.FICLONE, unix.FICLONERANGE, unix.FS_IOC_GETFLAGS, fsGetXattr, fsFiemap)(allow()),
			fail(unix.ENOTTY)),
	)
}
