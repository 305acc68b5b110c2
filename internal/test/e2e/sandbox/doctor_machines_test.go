//go:build linux

package e2e

import (
	_ "embed"
	byteorder "encoding/binary"
	"encoding/hex"
	"encoding/json"
	"os/exec"
	"slices"
	"strconv"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/cli/doctor"
)

//go:embed testdata/lesser_kernel.py
var lesserKernelScript string

// A lesserMachine is a command under which postern finds less than this machine has.
type lesserMachine struct {
	*world
	prefix []string
}

// intercepting gives a verdict on the calls of one number that have the arguments, by position.
func (w *world) intercepting(call uintptr, args map[uint32]uint32, verdict uint32, answer int) lesserMachine {
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	program := []bpf.Instruction{bpf.LoadAbsolute{Size: 4}, bpf.JumpIf{Val: uint32(call), SkipTrue: 1}, allow}
	for position, value := range args {
		program = append(program, bpf.LoadAbsolute{Off: 16 + 8*position, Size: 4}, bpf.JumpIf{Val: value, SkipTrue: 1}, allow)
	}
	raw, err := bpf.Assemble(append(program, bpf.RetConstant{Val: verdict}))
	w.must(err)
	filter, err := byteorder.Append(nil, byteorder.NativeEndian, raw)
	w.must(err)
	return lesserMachine{w, []string{"python3", "-c", lesserKernelScript, strconv.Itoa(unix.SYS_SECCOMP), hex.EncodeToString(filter), strconv.Itoa(answer)}}
}

func (w *world) failingCall(call uintptr, args map[uint32]uint32, errno unix.Errno) lesserMachine {
	return w.intercepting(call, args, unix.SECCOMP_RET_ERRNO|uint32(errno), 0)
}

// answeringLandlockABI also has the one seccomp listener.
func (w *world) answeringLandlockABI(abi int) lesserMachine {
	return w.intercepting(unix.SYS_LANDLOCK_CREATE_RULESET, map[uint32]uint32{2: unix.LANDLOCK_CREATE_RULESET_VERSION}, unix.SECCOMP_RET_USER_NOTIF, abi)
}

func (w *world) holdingTheListener() lesserMachine {
	return w.intercepting(unix.SYS_ACCT, nil, unix.SECCOMP_RET_USER_NOTIF, 1)
}

func (w *world) lackingNftables() lesserMachine {
	return w.failingCall(unix.SYS_SOCKET, map[uint32]uint32{0: unix.AF_NETLINK, 2: unix.NETLINK_NETFILTER}, unix.EPROTONOSUPPORT)
}

func (w *world) underBubblewrap(flags ...string) lesserMachine {
	w.need("bwrap")
	return lesserMachine{w, slices.Concat([]string{"bwrap", "--dev-bind", "/", "/", "--unshare-user"}, flags)}
}

func (m lesserMachine) postern(args ...string) result {
	m.Helper()
	return m.run(m.command(slices.Concat(m.prefix, []string{binary()}, args)...))
}

func (m lesserMachine) sandboxed(script string, flags ...string) *exec.Cmd {
	return m.command(slices.Concat(m.prefix, []string{binary(), "run"}, flags, []string{"--", "sh", "-c", script})...)
}

func (m lesserMachine) inside(script string, flags ...string) result {
	m.Helper()
	return m.run(m.sandboxed(script, flags...))
}

// diagnosed wants doctor to exit with status, and to give those steps those statuses.
func (m lesserMachine) diagnosed(status int, want map[string]doctor.Status) (r doctor.Report) {
	m.Helper()
	out := m.postern("doctor", "--json").exits(status)
	m.must(json.Unmarshal([]byte(out.stdout), &r))
	for name, status := range want {
		out.check(slices.ContainsFunc(r.Checks, func(c doctor.Check) bool { return c.Step == name && c.Status == status }), name+" to be "+string(status))
	}
	out.check(r.Version == 1 && r.Postures.Full == (status == 0), "version 1, and a verdict that agrees with the status")
	return r
}
