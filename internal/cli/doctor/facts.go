package doctor

import (
	"io/fs"
	"strings"
)

// A Container is a kind of container.
type Container string

// The kinds that have remedies of their own.
const (
	Docker     Container = "Docker"
	Podman     Container = "Podman"
	Kubernetes Container = "Kubernetes"
	Other      Container = "a container"
)

// Facts describe the machine's configuration. They are used only to choose a remedy. Whether a
// step works is decided by trying it.
type Facts struct {
	OS      string // as GOOS
	Release string // the kernel's
	GVisor  bool
	WSL     int // 1 or 2

	InPostern bool
	Container Container
	// Nested is true if this process is already in a user namespace.
	Nested     bool
	Filtered   bool // by seccomp
	MaskedProc bool
	// AppArmor is this process's label, if the module is on.
	AppArmor string

	// NoNamespaces is user.max_user_namespaces = 0.
	NoNamespaces bool
	// NoUnprivileged is Debian's kernel.unprivileged_userns_clone = 0.
	NoUnprivileged bool
	// AppArmorRestricts is Ubuntu's kernel.apparmor_restrict_unprivileged_userns = 1.
	AppArmorRestricts bool
	// PtraceScope is kernel.yama.ptrace_scope.
	PtraceScope string
	// Modules are the security modules that are on, where the kernel lists them.
	Modules     []string
	LandlockABI int
	// LandlockOff is true if the kernel has Landlock, but was booted without it.
	LandlockOff bool

	// Program is the real path of this executable. It is empty for a temporary one, such as a test.
	Program string
	// Replaceable is true if a user other than root can replace the file at Program.
	Replaceable bool
}

// readFacts reads the facts that can be found in a Linux file system and an environment.
func readFacts(root fs.FS, getenv func(string) string) Facts {
	text := func(path string) string {
		data, _ := fs.ReadFile(root, path)
		return strings.TrimSpace(string(data))
	}
	exists := func(path string) bool {
		_, err := fs.Stat(root, path)
		return err == nil
	}
	users := strings.Fields(text("proc/self/uid_map"))
	f := Facts{
		OS:      "linux",
		Release: text("proc/sys/kernel/osrelease"),
		// Whatever release it claims to be, gVisor gives this build date.
		GVisor:            strings.Contains(text("proc/version"), "#1 SMP Sun Jan 10 15:06:54 PST 2016"),
		InPostern:         getenv("POSTERN_RUN") != "",
		Nested:            len(users) > 0 && strings.Join(users, " ") != "0 0 4294967295",
		Filtered:          strings.Contains(text("proc/self/status"), "\nSeccomp:\t2"),
		MaskedProc:        masksProc(text("proc/self/mountinfo")),
		AppArmor:          text("proc/self/attr/apparmor/current"),
		NoNamespaces:      text("proc/sys/user/max_user_namespaces") == "0",
		NoUnprivileged:    text("proc/sys/kernel/unprivileged_userns_clone") == "0",
		AppArmorRestricts: text("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1",
		PtraceScope:       text("proc/sys/kernel/yama/ptrace_scope"),
		Modules:           strings.FieldsFunc(text("sys/kernel/security/lsm"), func(r rune) bool { return r == ',' }),
	}
	switch {
	case strings.HasSuffix(f.Release, "-Microsoft"):
		f.WSL = 1
	case strings.Contains(f.Release, "-microsoft-standard"):
		f.WSL = 2
	}
	switch {
	case getenv("KUBERNETES_SERVICE_HOST") != "":
		f.Container = Kubernetes
	case exists("run/.containerenv"):
		f.Container = Podman
	case exists(".dockerenv"):
		f.Container = Docker
	case f.WSL == 0 && (getenv("container") != "" || exists("run/systemd/container")): // systemd calls WSL a container
		f.Container = Other
	}
	return f
}

// masksProc reports whether a mount hides part of /proc. If one does, the kernel refuses to mount a new /proc.
func masksProc(mountinfo string) bool {
	for line := range strings.Lines(mountinfo) {
		// The kernel keeps these two directories empty, to be mounted on.
		if fields := strings.Fields(line); len(fields) > 4 && strings.HasPrefix(fields[4], "/proc/") &&
			fields[4] != "/proc/sys/fs/binfmt_misc" && fields[4] != "/proc/fs/nfsd" {
			return true
		}
	}
	return false
}

// Machine describes the machine in a few words.
func (f Facts) Machine() string {
	parts := []string{strings.TrimSpace(f.OS + " " + f.Release)}
	add := func(applies bool, part string) {
		if applies {
			parts = append(parts, part)
		}
	}
	add(f.WSL == 1, "WSL 1")
	add(f.WSL == 2, "WSL 2")
	add(f.GVisor, "gVisor")
	add(f.Container != "", "in "+string(f.Container))
	add(f.InPostern, "inside postern")
	return strings.Join(parts, ", ")
}
