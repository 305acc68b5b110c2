package doctor

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/postern/postern/sandbox"
)

// A machine is files by their paths, and variables by their names after a dollar.
type machine map[string]string

func (m machine) with(more machine) machine {
	both := machine{}
	maps.Copy(both, m)
	maps.Copy(both, more)
	return both
}

func (m machine) facts() Facts {
	root := fstest.MapFS{}
	for path, text := range m {
		root[path] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	f := readFacts(root, func(name string) string { return m["$"+name] })
	f.Program = "/usr/bin/postern"
	return f
}

const (
	release  = "proc/sys/kernel/osrelease"
	label    = "proc/self/attr/apparmor/current"
	mounts   = "proc/self/mountinfo"
	restrict = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
)

var (
	debian = machine{
		release: "6.1.0-28-amd64", label: "unconfined", "proc/self/uid_map": "         0          0 4294967295",
		"proc/self/status": "Name:\tpostern\nSeccomp:\t0", "proc/sys/user/max_user_namespaces": "63000",
		"proc/sys/kernel/unprivileged_userns_clone": "1", "sys/kernel/security/lsm": "lockdown,capability,yama,apparmor",
		mounts: "23 28 0:21 / /proc rw - proc proc rw\n35 23 0:31 / /proc/sys/fs/binfmt_misc rw - autofs systemd-1 rw",
	}
	ubuntu   = debian.with(machine{release: "6.8.0-51-generic", restrict: "1"})
	filtered = machine{"proc/self/status": "Name:\tpostern\nSeccomp:\t2"}
	masked   = machine{mounts: "23 28 0:21 / /proc rw - proc proc rw\n90 23 0:50 /null /proc/kcore rw - tmpfs tmpfs rw"}
	docker   = debian.with(filtered).with(masked).with(machine{".dockerenv": "", label: "docker-default (enforce)"})
	wsl2     = debian.with(machine{release: "6.6.87.2-microsoft-standard-WSL2", "run/systemd/container": "wsl"})
)

func TestRemedies(t *testing.T) {
	for _, c := range []struct {
		name    string
		machine machine
		adjust  func(*Facts)
		step    sandbox.Step
		errno   syscall.Errno
		want    string // in the remedy; nothing means that there is none
		not     string
	}{
		{
			"Ubuntu 24.04", ubuntu, nil, sandbox.StepUserNamespace, syscall.EPERM,
			"/usr/bin/postern doctor --apparmor | sudo tee /etc/apparmor.d/usr.bin.postern >/dev/null && sudo apparmor_parser -r /etc/apparmor.d/usr.bin.postern", "sysctl",
		},
		{"Ubuntu 23.10", ubuntu, nil, sandbox.StepUserNamespace, syscall.EACCES, "doctor --apparmor", ""},
		{
			"Ubuntu, with postern in a home", ubuntu, func(f *Facts) { f.Program, f.Replaceable = "/home/o'neil/go/bin/postern", true }, sandbox.StepUserNamespace, syscall.EPERM,
			`sudo install '/home/o'\''neil/go/bin/postern' /usr/local/bin/postern && /usr/local/bin/postern doctor --apparmor`, "home.o",
		},
		{"Ubuntu, with an open /usr/local", ubuntu, func(f *Facts) { f.Program, f.Replaceable = "/usr/local/bin/postern", true }, sandbox.StepUserNamespace, syscall.EPERM, ".deb", "--apparmor"},
		{"Ubuntu, for a test", ubuntu, func(f *Facts) { f.Program = "" }, sandbox.StepUserNamespace, syscall.EPERM, "apparmor_restrict_unprivileged_userns=0", "--apparmor"},
		{"Ubuntu, with the limit at 0", ubuntu.with(machine{"proc/sys/user/max_user_namespaces": "0"}), nil, sandbox.StepUserNamespace, syscall.ENOSPC, "user.max_user_namespaces=15000", "apparmor"},
		{"Debian's switch", debian.with(machine{"proc/sys/kernel/unprivileged_userns_clone": "0"}), nil, sandbox.StepUserNamespace, syscall.EPERM, "kernel.unprivileged_userns_clone=1", "host"},
		{"bubblewrap", debian.with(machine{"proc/self/uid_map": "1000 1000 1"}), nil, sandbox.StepUserNamespace, syscall.ENOSPC, "outside that sandbox", ""},
		{"too many namespaces", debian, nil, sandbox.StepUserNamespace, syscall.ENOSPC, "user.max_.*_namespaces", ""},
		{"a small kernel", debian, nil, sandbox.StepUserNamespace, syscall.EINVAL, "CONFIG_USER_NS", ""},
		{"a systemd unit", debian.with(filtered), nil, sandbox.StepUserNamespace, syscall.EPERM, "RestrictNamespaces=", ""},
		{"a chroot", debian, nil, sandbox.StepUserNamespace, syscall.EPERM, "chroot", ""},
		{"no memory", ubuntu, nil, sandbox.StepUserNamespace, syscall.ENOMEM, "", ""},
		{
			"Docker", docker, nil, sandbox.StepUserNamespace, syscall.EPERM,
			"--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined", "",
		},
		{"Docker on Ubuntu", docker.with(machine{restrict: "1"}), nil, sandbox.StepUserNamespace, syscall.EPERM, "seccomp=unconfined", "--apparmor"},
		{"an open Docker on Ubuntu", ubuntu.with(machine{".dockerenv": ""}), nil, sandbox.StepUserNamespace, syscall.EPERM, "on the container's host: sudo sysctl", ""},
		{"Docker, with only /proc left", debian.with(masked).with(machine{".dockerenv": ""}), nil, sandbox.StepMounts, syscall.EPERM, "with --security-opt systempaths=unconfined,", "seccomp"},
		{"Podman", debian.with(masked).with(machine{"run/.containerenv": ""}), nil, sandbox.StepMounts, syscall.EPERM, "unmask=ALL", ""},
		{"Kubernetes", docker.with(machine{"$KUBERNETES_SERVICE_HOST": "192.0.2.1"}), nil, sandbox.StepUserNamespace, syscall.EPERM, "procMount: Unmasked", "--security-opt"},
		{"LXD", debian.with(filtered).with(machine{"run/systemd/container": "lxc"}), nil, sandbox.StepUserNamespace, syscall.EPERM, "security.nesting=true", ""},
		{"a masked /proc", debian.with(masked), nil, sandbox.StepMounts, syscall.EPERM, "findmnt", ""},
		{"a grant that can't be read", debian, nil, sandbox.StepMounts, syscall.EACCES, "", ""},
		{"a port that is taken", docker, nil, sandbox.StepNetwork, syscall.EADDRINUSE, "", ""},
		{"WSL 1", machine{release: "4.4.0-19041-Microsoft"}, nil, sandbox.StepLandlock, 0, "wsl --set-version", ""},
		{"an old WSL 2", wsl2, nil, sandbox.StepLandlock, 0, "wsl --update", "host"},
		{"WSL 2, mirrored", wsl2.with(filtered), nil, sandbox.StepNotifications, syscall.EBUSY, "networkingMode=nat", ""},
		{"gVisor", docker.with(machine{"proc/version": "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016"}), nil, sandbox.StepLandlock, 0, "postern attach", "kernel"},
		{"inside postern", docker.with(machine{"$POSTERN_RUN": "k3x9q2"}), nil, sandbox.StepUserNamespace, syscall.EPERM, "run postern outside", "--security-opt"},
		{"Landlock not in lsm=", debian, func(f *Facts) { f.LandlockOff = true }, sandbox.StepLandlock, 0, "lsm=landlock,lockdown,yama,apparmor ", ""},
		{"Linux 5.10", debian.with(machine{release: "5.10.0-33-amd64"}), nil, sandbox.StepLandlock, 0, "newer kernel", ""},
		{"Landlock not built", debian, nil, sandbox.StepLandlock, 0, "CONFIG_SECURITY_LANDLOCK", "filter"},
		{"Landlock filtered", docker, nil, sandbox.StepLandlock, 0, "landlock_*", ""},
		{"Landlock's fault is the policy's", debian, func(f *Facts) { f.LandlockABI = 6 }, sandbox.StepLandlock, syscall.EACCES, "", ""},
		{"seccomp not built", debian, nil, sandbox.StepSeccomp, syscall.EINVAL, "CONFIG_SECCOMP_FILTER", ""},
		{"Yama", debian.with(machine{"proc/sys/kernel/yama/ptrace_scope": "2"}), nil, sandbox.StepNotifications, syscall.EPERM, "ptrace_scope=1", "reboot"},
		{"Yama, locked", debian.with(machine{"proc/sys/kernel/yama/ptrace_scope": "3"}), nil, sandbox.StepNotifications, syscall.EPERM, "reboot", ""},
		{"no overlayfs", debian, nil, sandbox.StepOverlay, syscall.ENODEV, "modprobe overlay", ""},
	} {
		f := c.machine.facts()
		if c.adjust != nil {
			c.adjust(&f)
		}
		r := remedyFor(c.step, fmt.Errorf("wrapped: %w", c.errno), f)
		if !strings.Contains(r.Do, c.want) || c.not != "" && strings.Contains(r.Do, c.not) ||
			(c.want == "") != (r.Do == "") || (r.Cause == "") != (r.Do == "") || strings.Contains(r.Cause+r.Do, "\n") {
			t.Errorf("%s: got %+v, want %q and not %q", c.name, r, c.want, c.not)
		}
	}
}

func TestAdviceOffersTheWeakerPostureOnlyWhereItMayWork(t *testing.T) {
	for _, c := range []struct {
		step    sandbox.Step
		facts   Facts
		offered bool
	}{
		{sandbox.StepUserNamespace, Facts{LandlockABI: 4}, true},
		{sandbox.StepMounts, Facts{LandlockABI: 4, MaskedProc: true}, true},
		{sandbox.StepMounts, Facts{LandlockABI: 4}, false},
		{sandbox.StepUserNamespace, Facts{LandlockABI: 1}, false},
		{sandbox.StepUserNamespace, Facts{LandlockABI: 4, InPostern: true}, false},
		{sandbox.StepSeccomp, Facts{LandlockABI: 4}, false},
	} {
		err := advise(&sandbox.StepError{Step: c.step, Err: syscall.EPERM}, c.facts)
		if strings.Contains(err.Error(), "--posture landlock") != c.offered || !errors.Is(err, syscall.EPERM) {
			t.Errorf("%+v: %v", c, err)
		}
	}
	if got := Advise(errors.New("another kind")).Error(); got != "another kind" {
		t.Errorf("an error with no step became %q", got)
	}
}
