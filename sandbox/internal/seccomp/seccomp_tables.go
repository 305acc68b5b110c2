//go:build linux

package seccomp

import "fmt"

// An arch is an architecture, and a column of the tables.
type arch uint8

const (
	amd64 arch = iota
	arm64
	archs
)

// architectures has Go's name for each, and the kernel's in struct seccomp_data.
// Both are little-endian, take clone's flags first, and agree on every other constant of the filter.
var architectures = [archs]struct {
	name  string
	audit uint32
}{
	amd64: {"amd64", 0xc000003e},
	arm64: {"arm64", 0xc00000b7},
}

// A call is a system call's name, and its number on each architecture. x/sys/unix has only the
// numbers for the architecture being built, and with these a test can run every filter anywhere.
type call struct {
	name string
	on   numbers
}

type numbers [archs]uint32

// A test checks these against the sources of x/sys/unix.
var (
	sysAddKey          = call{"add_key", numbers{248, 217}}
	sysBPF             = call{"bpf", numbers{321, 280}}
	sysClone           = call{"clone", numbers{56, 220}}
	sysClone3          = call{"clone3", numbers{435, 435}}
	sysDeleteModule    = call{"delete_module", numbers{176, 106}}
	sysFanotifyInit    = call{"fanotify_init", numbers{300, 262}}
	sysFinitModule     = call{"finit_module", numbers{313, 273}}
	sysFsconfig        = call{"fsconfig", numbers{431, 431}}
	sysFsmount         = call{"fsmount", numbers{432, 432}}
	sysFsopen          = call{"fsopen", numbers{430, 430}}
	sysFspick          = call{"fspick", numbers{433, 433}}
	sysInitModule      = call{"init_module", numbers{175, 105}}
	sysIoctl           = call{"ioctl", numbers{16, 29}}
	sysIOUringEnter    = call{"io_uring_enter", numbers{426, 426}}
	sysIOUringRegister = call{"io_uring_register", numbers{427, 427}}
	sysIOUringSetup    = call{"io_uring_setup", numbers{425, 425}}
	sysKexecFileLoad   = call{"kexec_file_load", numbers{320, 294}}
	sysKexecLoad       = call{"kexec_load", numbers{246, 104}}
	sysKeyctl          = call{"keyctl", numbers{250, 219}}
	sysKill            = call{"kill", numbers{62, 129}}
	sysMount           = call{"mount", numbers{165, 40}}
	sysMountSetattr    = call{"mount_setattr", numbers{442, 442}}
	sysMoveMount       = call{"move_mount", numbers{429, 429}}
	sysOpenByHandleAt  = call{"open_by_handle_at", numbers{304, 265}}
	sysOpenTree        = call{"open_tree", numbers{428, 428}}
	sysOpenTreeAttr    = call{"open_tree_attr", numbers{467, 467}}
	sysPerfEventOpen   = call{"perf_event_open", numbers{298, 241}}
	sysPidfdOpen       = call{"pidfd_open", numbers{434, 434}}
	sysPivotRoot       = call{"pivot_root", numbers{155, 41}}
	sysPrlimit64       = call{"prlimit64", numbers{302, 261}}
	sysProcessVMReadv  = call{"process_vm_readv", numbers{310, 270}}
	sysProcessVMWritev = call{"process_vm_writev", numbers{311, 271}}
	sysPtrace          = call{"ptrace", numbers{101, 117}}
	sysQuotactl        = call{"quotactl", numbers{179, 60}}
	sysQuotactlFD      = call{"quotactl_fd", numbers{443, 443}}
	sysRequestKey      = call{"request_key", numbers{249, 218}}
	sysSetns           = call{"setns", numbers{308, 268}}
	sysSocket          = call{"socket", numbers{41, 198}}
	sysSocketpair      = call{"socketpair", numbers{53, 199}}
	sysSyslog          = call{"syslog", numbers{103, 116}}
	sysUmount2         = call{"umount2", numbers{166, 39}}
	sysUnshare         = call{"unshare", numbers{272, 97}}
	sysUserfaultfd     = call{"userfaultfd", numbers{323, 282}}
)

func archOf(goarch string) (arch, error) {
	for c, a := range architectures {
		if a.name == goarch {
			return arch(c), nil
		}
	}
	return 0, fmt.Errorf("there is no filter for %s", goarch)
}
