//go:build linux

package sandbox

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
	"github.com/postern/postern/internal/test/e2e"
)

//go:embed testdata/lesser_kernel.py
var lesserKernelScript string

// A lesserMachine is a command under which postern finds less than this machine has.
type lesserMachine struct {
	*e2e.World
	prefix []string
}

// intercepting gives a verdict on the calls of one number that have the arguments, by position.
func intercepting(w *e2e.World, call uintptr, args map[uint32]uint32, verdict uint32, answer int) lesserMachine {
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	program := []bpf.Instruction{bpf.LoadAbsolute{Size: 4}, bpf.JumpIf{Val: uint32(call), SkipTrue: 1}, allow}
	for position, value := range args {
		program = append(program, bpf.LoadAbsolute{Off: 16 + 8*position, Size: 4}, bpf.JumpIf{Val: value, SkipTrue: 1}, allow)
	}
	raw, err := bpf.Assemble(append(program, bpf.RetConstant{Val: verdict}))
	w.Must(err)
	filter, err := byteorder.Append(nil, byteorder.NativeEndian, raw)
	w.Must(err)
	return lesserMachine{w, []string{"python3", "-c", lesserKernelScript, strconv.Itoa(unix.SYS_SECCOMP), hex.EncodeToString(filter), strconv.Itoa(answer)}}
}

func failingCall(w *e2e.World, call uintptr, args map[uint32]uint32, errno unix.Errno) lesserMachine {
	return intercepting(w, call, args, unix.SECCOMP_RET_ERRNO|uint32(errno), 0)
}

// answeringLandlockABI also has the one seccomp listener.
func answeringLandlockABI(w *e2e.World, abi int) lesserMachine {
	return intercepting(w, unix.SYS_LANDLOCK_CREATE_RULESET, map[uint32]uint32{2: unix.LANDLOCK_CREATE_RULESET_VERSION}, unix.SECCOMP_RET_USER_NOTIF, abi)
}

func holdingTheListener(w *e2e.World) lesserMachine {
	return intercepting(w, unix.SYS_ACCT, nil, unix.SECCOMP_RET_USER_NOTIF, 1)
}

func lackingNftables(w *e2e.World) lesserMachine {
	return failingCall(w, unix.SYS_SOCKET, map[uint32]uint32{0: unix.AF_NETLINK, 2: unix.NETLINK_NETFILTER}, unix.EPROTONOSUPPORT)
}

func underBubblewrap(w *e2e.World, flags ...string) lesserMachine {
	w.Need("bwrap")
	return lesserMachine{w, slices.Concat([]string{"bwrap", "--dev-bind", "/", "/", "--unshare-user"}, flags)}
}

func (m lesserMachine) postern(args ...string) e2e.Result {
	m.Helper()
	return m.Run(m.Command(slices.Concat(m.prefix, []string{e2e.Binary()}, args)...))
}

func (m lesserMachine) sandboxed(script string, flags ...string) *exec.Cmd {
	return m.Command(slices.Concat(m.prefix, []string{e2e.Binary(), "run"}, flags, []string{"--", "sh", "-c", script})...)
}

func (m lesserMachine) inside(script string, flags ...string) e2e.Result {
	m.Helper()
	return m.Run(m.sandboxed(script, flags...))
}

// diagnosed wants doctor to exit with status, and to give those steps those statuses.
func (m lesserMachine) diagnosed(status int, want map[string]doctor.Status) (r doctor.Report) {
	m.Helper()
	out := m.postern("doctor", "--json").Exits(status)
	m.Must(json.Unmarshal([]byte(out.Stdout), &r))
	for name, status := range want {
		out.Check(slices.ContainsFunc(r.Checks, func(c doctor.Check) bool { return c.Step == name && c.Status == status }), name+" to be "+string(status))
	}
	out.Check(r.Version == 1 && r.Postures.Full == (status == 0), "version 1, and a verdict that agrees with the status")
	return r
}
