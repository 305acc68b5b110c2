package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/sandbox"
)

// A Remedy says why a step fails and what to do about it, in one line each.
type Remedy struct {
	Cause string `json:"cause"`
	Do    string `json:"do"`
}

const serveOutside = "run `postern serve --socket PATH` outside, and `postern attach --socket PATH -- COMMAND` in here"

// remedyFor chooses a remedy from the facts and the errno. It is empty if the machine is not at fault.
func remedyFor(s sandbox.Step, err error, f Facts) Remedy {
	switch {
	case f.InPostern:
		return Remedy{"this is inside postern's sandbox, which already confines the command and allows no other", "run the command as it is, or run postern outside"}
	case f.WSL == 1:
		return Remedy{"WSL 1 has no Linux kernel", "in Windows: wsl --set-version DISTRIBUTION 2"}
	case f.GVisor:
		return Remedy{"gVisor lacks Landlock and seccomp notifications, and is a sandbox itself", serveOutside}
	}
	switch s {
	case sandbox.StepUserNamespace:
		return namespaceRemedy(err, f)
	case sandbox.StepMounts, sandbox.StepNetwork:
		return setupRemedy(s, err, f)
	case sandbox.StepLandlock:
		return landlockRemedy(err, f)
	case sandbox.StepSeccomp:
		return seccompRemedy(f)
	case sandbox.StepNotifications:
		return notificationsRemedy(err, f)
	case sandbox.StepOverlay:
		return overlayRemedy(err)
	}
	return Remedy{}
}

func namespaceRemedy(err error, f Facts) Remedy {
	full := errors.Is(err, syscall.ENOSPC)
	switch {
	case f.NoNamespaces:
		return onHost(f, Remedy{"user namespaces are switched off (user.max_user_namespaces is 0)", sysctl("user.max_user_namespaces=15000")})
	case full && f.Nested:
		return Remedy{"postern was started in a sandbox, such as bubblewrap's or Flatpak's, that allows no more user namespaces", "start postern outside that sandbox"}
	case full:
		return Remedy{"a limit on the number of namespaces is reached", "raise the lowest that this prints: sysctl -a -r 'user.max_.*_namespaces'"}
	case errors.Is(err, syscall.EINVAL):
		return Remedy{"this kernel was built without some kind of namespace", "boot a kernel with CONFIG_USER_NS, CONFIG_NET_NS, CONFIG_PID_NS, CONFIG_IPC_NS and CONFIG_UTS_NS"}
	case !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.ENOSYS):
		return Remedy{}
	case f.NoUnprivileged:
		return onHost(f, Remedy{"only root may make user namespaces (kernel.unprivileged_userns_clone is 0)", sysctl("kernel.unprivileged_userns_clone=1")})
	case f.Container != "" && (f.Filtered || f.confined()):
		return containerRemedy(f)
	case f.AppArmorRestricts:
		return appArmorRemedy(f)
	case f.Filtered:
		return Remedy{"a seccomp filter that postern inherited refuses namespaces", "start postern outside it; in a systemd unit, remove RestrictNamespaces= and SystemCallFilter="}
	}
	return Remedy{"a chroot or a security module forbids user namespaces here", "start postern outside any chroot, and look for a denial in: sudo journalctl -k -g 'apparmor|avc'"}
}

// setupRemedy is for the steps that run inside the new namespaces.
func setupRemedy(s sandbox.Step, err error, f Facts) Remedy {
	refused, missing := errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOSYS)
	switch {
	case !refused && !missing:
	case f.Container != "" && (f.Filtered || f.confined() || f.MaskedProc):
		return containerRemedy(f)
	case s == sandbox.StepMounts && f.MaskedProc && errors.Is(err, syscall.EPERM):
		return Remedy{"a mount hides part of /proc, so the kernel mounts no new one", "start postern where `findmnt -R /proc` shows none; in a systemd unit, remove ProtectKernelTunables= and ProtectKernelLogs="}
	case f.Filtered && !errors.Is(err, syscall.EACCES):
		return Remedy{"a seccomp filter that postern inherited may refuse this", "start postern outside it; in a systemd unit, remove SystemCallFilter="}
	}
	// The cause is elsewhere, such as a path in the policy that the user can't read.
	return Remedy{}
}

// confined reports whether an AppArmor profile is enforced on this process.
func (f Facts) confined() bool { return strings.HasSuffix(f.AppArmor, "(enforce)") }

func appArmorRemedy(f Facts) Remedy {
	const (
		cause = "AppArmor gives a user namespace's powers only to programs that have a profile"
		place = "/usr/local/bin/postern"
	)
	load := func(program string) string {
		file := "/etc/apparmor.d/" + ProfileName(program)
		return fmt.Sprintf("%s doctor --apparmor | sudo tee %s >/dev/null && sudo apparmor_parser -r %[2]s", explain.ShellQuote(program), file)
	}
	switch {
	case f.Program == "" || f.Container != "":
		return onHost(f, Remedy{cause, "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 (for every program, until the next boot)"})
	case f.Program == place && f.Replaceable:
		return Remedy{cause + ", and others than root can replace this one", "install postern's .deb, and use /usr/bin/postern"}
	case f.Replaceable || checkAttachable(f.Program) != nil:
		return Remedy{cause + ", which belongs on a copy that only root can replace", fmt.Sprintf("sudo install %s %s && %s", explain.ShellQuote(f.Program), place, load(place))}
	}
	return Remedy{cause, load(f.Program)}
}

// containerRemedy lists every obstacle at once, so that the container has to be restarted only once.
func containerRemedy(f Facts) Remedy {
	var causes, settings []string
	for _, barrier := range []struct {
		present bool
		cause   string
		lifted  map[Container]string
	}{
		{f.Filtered, "a seccomp profile", map[Container]string{
			Docker: "--security-opt seccomp=unconfined", Podman: "--security-opt seccomp=unconfined", Kubernetes: "seccompProfile: {type: Unconfined}",
		}},
		{f.confined(), "an AppArmor profile", map[Container]string{
			Docker: "--security-opt apparmor=unconfined", Podman: "--security-opt apparmor=unconfined", Kubernetes: "appArmorProfile: {type: Unconfined}",
		}},
		{f.MaskedProc, "a masked /proc", map[Container]string{
			Docker: "--security-opt systempaths=unconfined", Podman: "--security-opt unmask=ALL", Kubernetes: "procMount: Unmasked (with hostUsers: false on the pod)",
		}},
	} {
		if barrier.present {
			causes, settings = append(causes, barrier.cause), append(settings, barrier.lifted[f.Container])
		}
	}
	r := Remedy{Cause: "the container has " + strings.Join(causes, " and ")}
	switch f.Container {
	case Docker, Podman:
		r.Do = "start it with " + strings.Join(settings, " ")
	case Kubernetes:
		r.Do = "set in its securityContext " + strings.Join(settings, ", ")
	default:
		r.Do = "let it nest containers (in LXD and Incus: security.nesting=true)"
	}
	r.Do += ", which weakens the container; or " + serveOutside
	return r
}

func landlockRemedy(err error, f Facts) Remedy {
	switch {
	case errors.Is(err, syscall.E2BIG):
		return Remedy{"postern inherited 16 layers of Landlock, the most that there can be", "start postern outside those sandboxes"}
	case f.LandlockABI == 1:
		return onHost(f, Remedy{"the landlock posture needs Linux 5.19", "boot a newer kernel"})
	case f.LandlockABI > 0:
		return Remedy{}
	case f.WSL == 2:
		return Remedy{"this WSL kernel is old, or .wslconfig names another kernel or an lsm= without landlock", "in Windows, remove kernel= and any lsm= from .wslconfig, then: wsl --update; wsl --shutdown"}
	case f.LandlockOff:
		modules := slices.DeleteFunc(slices.Clone(f.Modules), func(name string) bool { return name == "capability" })
		if len(modules) == 0 {
			return onHost(f, Remedy{"the kernel has Landlock, but was booted without it", "boot with lsm=landlock, followed by the modules in /sys/kernel/security/lsm"})
		}
		return onHost(f, Remedy{"the kernel has Landlock, but was booted without it", "add lsm=landlock," + strings.Join(modules, ",") + " to the kernel's command line, and reboot"})
	case olderThan(f.Release, 5, 13):
		return onHost(f, Remedy{"Landlock came with Linux 5.13", "boot a newer kernel"})
	case f.Filtered:
		return Remedy{"a seccomp filter that postern inherited hides Landlock, or the kernel has none", "allow the three landlock_* system calls in that filter, or boot a kernel with CONFIG_SECURITY_LANDLOCK"}
	}
	return onHost(f, Remedy{"this kernel was built without Landlock", "boot a kernel with CONFIG_SECURITY_LANDLOCK"})
}

func seccompRemedy(f Facts) Remedy {
	if f.Filtered {
		return Remedy{"a seccomp filter that postern inherited refuses another", "allow the seccomp system call in that filter, or start postern outside it"}
	}
	return onHost(f, Remedy{"this kernel was built without seccomp filters", "boot a kernel with CONFIG_SECCOMP_FILTER"})
}

func notificationsRemedy(err error, f Facts) Remedy {
	switch taken := errors.Is(err, syscall.EBUSY); {
	case taken && f.WSL == 2:
		return Remedy{"WSL's mirrored networking holds the one seccomp listener that a process can have", "in Windows, set networkingMode=nat under [wsl2] in .wslconfig, then: wsl --shutdown"}
	case taken:
		return Remedy{"what postern runs in holds the one seccomp listener that a process can have", "start postern outside that container or sandbox"}
	case errors.Is(err, fs.ErrPermission) && f.PtraceScope == "2":
		return onHost(f, Remedy{"Yama lets only root read a child's memory", sysctl("kernel.yama.ptrace_scope=1")})
	case errors.Is(err, fs.ErrPermission) && f.PtraceScope == "3":
		return onHost(f, Remedy{"Yama lets nobody read a child's memory, until the next boot", "set kernel.yama.ptrace_scope=1 in /etc/sysctl.d, and reboot"})
	case f.Filtered:
		return Remedy{"a seccomp filter that postern inherited refuses a call that this needs", "allow seccomp and process_vm_readv in that filter, or start postern outside it"}
	}
	return Remedy{}
}

func overlayRemedy(err error) Remedy {
	if errors.Is(err, syscall.ENODEV) {
		return Remedy{"the kernel has not loaded overlayfs", "sudo modprobe overlay"}
	}
	return Remedy{
		"an overlay needs nothing mounted below the workspace, and its changes kept on a local file system with extended attributes, not on NFS or another overlay",
		"set XDG_STATE_HOME to a directory on ext4, XFS or Btrfs, and unmount what is below the workspace",
	}
}

func tproxyRemedy(f Facts) Remedy {
	return onHost(f, Remedy{"the kernel has no nftables tproxy, or does not load it for a user", "sudo modprobe nft_tproxy"})
}

func cgroupRemedy(f Facts) Remedy {
	if f.Container != "" {
		return Remedy{"the container has no cgroup v2 to divide", "limit the container itself, as with --memory and --pids-limit"}
	}
	return Remedy{"postern needs a cgroup v2 of its own", "systemd-run --user --scope -p Delegate=yes postern run -- COMMAND"}
}

// sysctl returns a shell command that sets a kernel parameter now and at each boot.
func sysctl(setting string) string {
	return fmt.Sprintf("echo %s | sudo tee -a /etc/sysctl.d/99-postern.conf && sudo sysctl -p /etc/sysctl.d/99-postern.conf", setting)
}

// onHost marks a remedy that can't be applied from inside a container.
func onHost(f Facts, r Remedy) Remedy {
	if f.Container != "" {
		r.Do = "on the container's host: " + r.Do
	}
	return r
}

func olderThan(release string, major, minor int) bool {
	var has [2]int
	n, _ := fmt.Sscanf(release, "%d.%d", &has[0], &has[1])
	return n == 2 && slices.Compare(has[:], []int{major, minor}) < 0
}
