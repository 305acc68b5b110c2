//go:build linux

package rootfs

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
)

// systemDirs returns the directories that every sandbox can read, where they exist.
func systemDirs(superuser bool, writable []string) []string {
	dirs := []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc",
		"/nix/store", "/gnu/store", "/var/lib/alternatives", "/var/lib/ca-certificates",
		"/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage",
	}
	// Programs in /opt keep keys beside their code, protected only by file modes, which don't stop
	// root. And a user who has one project in /opt probably has others there.
	if !superuser && !slices.ContainsFunc(writable, func(dir string) bool { return fspath.Within(dir, "/opt") }) {
		dirs = append(dirs, "/opt")
	}
	return dirs
}

// freshMounts returns the file systems that every sandbox gets its own instance of.
func freshMounts(superuser bool) []Step {
	return []Step{
		// The kernel lets user 0 write to /proc/sys with no capability.
		{Kind: procfs, Path: "/proc", Writable: !superuser},
		{Kind: devpts, Path: "/dev/pts", Writable: true},
		{Kind: tmpfs, Path: "/dev/shm", Mode: 0o1777, Writable: true},
		{Kind: tmpfs, Path: "/tmp", Mode: 0o1777, Writable: true},
		{Kind: tmpfs, Path: "/var/tmp", Mode: 0o1777, Writable: true},
		{Kind: tmpfs, Path: "/run", Mode: 0o755, Writable: true},
		{Kind: tmpfs, Path: OwnDir, Mode: 0o755},
	}
}

// fixtures returns the devices and links that every root has.
func fixtures(terminal string, superuser bool) []Step {
	steps := []Step{
		{Kind: symlink, Path: "/dev/ptmx", Source: "pts/ptmx"},
		{Kind: symlink, Path: "/dev/fd", Source: "/proc/self/fd"},
		{Kind: symlink, Path: "/dev/stdin", Source: "/proc/self/fd/0"},
		{Kind: symlink, Path: "/dev/stdout", Source: "/proc/self/fd/1"},
		{Kind: symlink, Path: "/dev/stderr", Source: "/proc/self/fd/2"},
		{Kind: file, Path: emptyFile},
		{Kind: directory, Path: emptyDir},
		{Kind: tmpfs, Path: pinDir, Mode: 0o700, Writable: true},
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		steps = append(steps, Step{Kind: device, Path: "/dev/" + name, Source: "/dev/" + name, Optional: true})
	}
	if terminal != "" {
		// This is where ttyname finds a terminal that is not in /dev/pts.
		steps = append(steps, Step{Kind: device, Path: "/dev/console", Source: terminal, Optional: true})
	}
	// These files in /proc describe the whole machine: its keys and, for root, its memory.
	masked := []string{"keys"}
	if superuser {
		masked = append(masked, "kpagecount", "kpageflags", "kpagecgroup", "timer_list", "vmallocinfo", "slabinfo")
	}
	for _, name := range masked {
		if unix.Access("/proc/"+name, unix.F_OK) == nil {
			steps = append(steps, Step{Kind: device, Path: "/proc/" + name, Source: "/dev/null"})
		}
	}
	return steps
}
