//go:build linux

package seccomp

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// A kernel is an architecture as x/sys/unix's sources describe it, whichever this machine is.
type kernel struct {
	abi       uint32
	calls     map[string]uint32
	constants map[string]string // those that are not alike on every architecture
}

func (k kernel) number(t *testing.T, name string) uint32 {
	t.Helper()
	n, ok := k.calls[name]
	if !ok {
		t.Fatalf("there is no call %s", name)
	}
	return n
}

func constantsIn(t *testing.T, path string) map[string]string {
	t.Helper()
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	found := map[string]string{}
	for _, m := range regexp.MustCompile(`(?m)^\t(\w+) += (.+)$`).FindAllStringSubmatch(string(source), -1) {
		found[m[1]] = m[2]
	}
	return found
}

func kernelOf(t *testing.T, a arch) kernel {
	t.Helper()
	out, err := exec.Command("go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output()
	if err != nil {
		t.Fatal(err)
	}
	dir, name := strings.TrimSpace(string(out)), architectures[a].name
	k := kernel{
		abi:       map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[name],
		calls:     map[string]uint32{},
		constants: constantsIn(t, filepath.Join(dir, "zerrors_linux_"+name+".go")),
	}
	for call, value := range constantsIn(t, filepath.Join(dir, "zsysnum_linux_"+name+".go")) {
		n, err := strconv.ParseUint(value, 10, 32)
		if err != nil {
			t.Fatal(err)
		}
		k.calls[strings.ToLower(strings.TrimPrefix(call, "SYS_"))] = uint32(n)
	}
	return k
}

func forEachArch(t *testing.T, check func(*testing.T, arch, kernel)) {
	for a := range archs {
		t.Run(architectures[a].name, func(t *testing.T) { check(t, a, kernelOf(t, a)) })
	}
}

func TestTablesAreTheKernels(t *testing.T) {
	forEachArch(t, func(t *testing.T, a arch, k kernel) {
		if architectures[a].audit != k.abi {
			t.Errorf("the ABI is %#x, not %#x", k.abi, architectures[a].audit)
		}
		for _, r := range rules(Options{RefuseGroupKill: true}) {
			for _, c := range r.calls {
				if want := k.number(t, c.name); c.on[a] != want {
					t.Errorf("%q is %d, not %d", c.name, want, c.on[a])
				}
			}
		}
	})
}

// The rules take errors, flags and ioctls from this machine's constants, which must then be the other's too.
func TestOtherConstantsAreAlike(t *testing.T) {
	files, _ := filepath.Glob("*.go")
	x, y, compared := kernelOf(t, amd64), kernelOf(t, arm64), 0
	for _, file := range append(files, "../syscallproxy/filter.go") {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range regexp.MustCompile(`unix\.([A-Z0-9_]+)\b`).FindAllStringSubmatch(string(source), -1) {
			if x.constants[m[1]] != y.constants[m[1]] {
				t.Errorf("%s in %s needs a table: it is %s on amd64 and %s on arm64", m[1], file, x.constants[m[1]], y.constants[m[1]])
			} else if x.constants[m[1]] != "" {
				compared++
			}
		}
	}
	if compared == 0 {
		t.Error("no constant was found")
	}
}
