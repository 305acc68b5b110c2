//go:build linux

package syscallproxy

import (
	"encoding/binary"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// These are the rules that a probe can't show from inside, or only in a race.
func TestFilter(t *testing.T) {
	const process, thread, other = 100, 101, 200
	const allowed, intercepted = unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_USER_NOTIF
	fails := func(errno unix.Errno) int { return unix.SECCOMP_RET_ERRNO | int(errno) }
	refused := fails(unix.EPERM)
	for _, c := range []struct {
		call     uint32
		args     []uint32
		at5, at6 int
	}{
		{unix.SYS_READ, nil, allowed, allowed},
		{unix.SYS_EXECVE, nil, allowed, allowed},
		{unix.SYS_FILE_SETATTR, nil, fails(unix.ENOSYS), fails(unix.ENOSYS)},
		{unix.SYS_PTRACE, []uint32{unix.PTRACE_SEIZE, thread}, refused, refused},
		{unix.SYS_PTRACE, []uint32{unix.PTRACE_SEIZE, other}, allowed, allowed},
		{unix.SYS_PROCESS_VM_WRITEV, []uint32{thread}, refused, refused},
		{unix.SYS_KILL, []uint32{thread}, refused, refused},
		{unix.SYS_KILL, []uint32{other}, intercepted, allowed},
		{unix.SYS_TGKILL, []uint32{process, thread, uint32(unix.SIGSTOP)}, refused, refused},
		{unix.SYS_TGKILL, []uint32{process, thread, uint32(unix.SIGURG)}, allowed, allowed},
		{unix.SYS_FCNTL, []uint32{3, unix.F_SETOWN, other}, refused, allowed},
		{unix.SYS_FCNTL, []uint32{3, unix.F_SETOWN_EX}, refused, allowed},
		{unix.SYS_FCNTL, []uint32{0, unix.F_SETFL, unix.O_ASYNC | unix.O_NONBLOCK}, refused, allowed},
		{unix.SYS_FCNTL, []uint32{0, unix.F_SETFL, unix.O_NONBLOCK}, allowed, allowed},
		{unix.SYS_IOCTL, []uint32{3, unix.SIOCSPGRP}, refused, allowed},
		{unix.SYS_SENDMMSG, []uint32{3, 0, 1, unix.MSG_FASTOPEN | unix.MSG_NOSIGNAL}, fails(unix.EOPNOTSUPP), fails(unix.EOPNOTSUPP)},
		{unix.SYS_SENDMMSG, []uint32{3, 0, 1, unix.MSG_NOSIGNAL}, allowed, allowed},
		{unix.SYS_SOCKET, []uint32{unix.AF_INET6, unix.SOCK_STREAM, unix.IPPROTO_SCTP}, fails(unix.EPROTONOSUPPORT), fails(unix.EPROTONOSUPPORT)},
		{unix.SYS_SETSOCKOPT, []uint32{3, unix.SOL_IPV6, unix.IPV6_RTHDR}, fails(unix.ENOPROTOOPT), fails(unix.ENOPROTOOPT)},
		{unix.SYS_SECCOMP, []uint32{1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER}, fails(unix.EBUSY), fails(unix.EBUSY)},
	} {
		// The VM reads words as a network does.
		data := make([]byte, 64)
		binary.BigEndian.PutUint32(data, c.call)
		for i, a := range c.args {
			binary.BigEndian.PutUint32(data[16+8*i:], a)
		}
		for abi, want := range map[int]int{5: c.at5, 6: c.at6} {
			vm, err := bpf.NewVM(Filter(Options{LandlockABI: abi, Process: process, Thread: thread}))
			if err != nil {
				t.Fatal(err)
			}
			if got, err := vm.Run(data); err != nil || got != want {
				t.Errorf("ABI %d, call %d%v: got %#x, %v; want %#x", abi, c.call, c.args, got, err, want)
			}
		}
	}
}

func TestADeletedFileIsJudgedByWhereItWas(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	f, err := os.Create(dir + "/file")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := os.Remove(f.Name()); err != nil {
		t.Fatal(err)
	}
	for writable, want := range map[string]bool{dir: true, dir + "/other": false} {
		if got := (&Proxy{Writable: []string{writable}}).mayChange(pathFD(f.Fd())); got != want {
			t.Errorf("with %s to write to: got %v", writable, got)
		}
	}
}

// A TCP address that parses is the one that the bytes hold, and a path is never abstract.
func FuzzParseAddress(f *testing.F) {
	for family, rest := range map[uint16]string{
		unix.AF_INET:   "\x01\xbb\xc0\x00\x02\x01" + strings.Repeat("\x00", 8),
		unix.AF_INET6:  "\x00\x50\x00\x00\x00\x00" + string(netip.MustParseAddr("::ffff:192.0.2.1").AsSlice()),
		unix.AF_UNIX:   "/run/door\x00rest",
		unix.AF_UNSPEC: "\x00\x00",
	} {
		f.Add(append(binary.NativeEndian.AppendUint16(nil, family), rest...))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		a, err := parseAddress(raw)
		switch {
		case err != nil:
		case a.family == unix.AF_UNIX:
			if a.path == "" || strings.Contains(a.path, "\x00") || !strings.HasPrefix(string(raw[2:]), a.path) {
				t.Errorf("got the path %q", a.path)
			}
		case a.tcp.Port() != uint16(raw[2])<<8|uint16(raw[3]),
			a.family == unix.AF_INET && a.tcp.Addr().As4() != [4]byte(raw[4:]),
			a.family != unix.AF_INET && (a.family != unix.AF_INET6 || a.tcp.Addr().As16() != [16]byte(raw[8:])):
			t.Errorf("got %v in family %d", a.tcp, a.family)
		}
	})
}
