//go:build linux

package seccomp

import (
	"encoding/json"
	"fmt"
	"go/build"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// proxyFilters compiles package syscallproxy from an architecture's files and with its call numbers, to run on this machine.
func proxyFilters(t *testing.T, a arch, k kernel) (programs [][]bpf.Instruction) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := filepath.Abs("../syscallproxy")
	must(err)
	target, scratch, replace := build.Default, t.TempDir(), map[string]string{}
	target.GOARCH = architectures[a].name
	pkg, err := target.ImportDir(dir, 0)
	must(err)
	for _, name := range slices.Concat(pkg.GoFiles, pkg.IgnoredGoFiles) {
		replace[filepath.Join(dir, name)] = ""
	}
	for i, name := range pkg.GoFiles {
		source, err := os.ReadFile(filepath.Join(dir, name))
		must(err)
		text := regexp.MustCompile(`unix\.SYS_\w+`).ReplaceAllStringFunc(string(source), func(call string) string {
			return fmt.Sprintf("(0*unix.SYS_READ + %d)", k.number(t, strings.ToLower(strings.TrimPrefix(call, "unix.SYS_"))))
		})
		plain := fmt.Sprintf("file%d.go", i)
		replace[filepath.Join(dir, plain)] = filepath.Join(scratch, plain)
		must(os.WriteFile(filepath.Join(scratch, plain), []byte(strings.Replace(text, "//go:build", "//", 1)), 0o600))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replace})
	must(err)
	must(os.WriteFile(filepath.Join(scratch, "overlay"), overlay, 0o600))
	cmd := exec.Command("go", "run", "-overlay", filepath.Join(scratch, "overlay"), "./testdata/printfilter")
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	must(err)
	var raw [][]bpf.RawInstruction
	must(json.Unmarshal(out, &raw))
	for _, r := range raw {
		p, _ := bpf.Disassemble(r)
		programs = append(programs, p)
	}
	return programs
}

// The posture's own tests show on this machine's kernel that its filter is right. The other architecture's must then say the same.
func TestSyscallProxyFilterIsAlikeOnEachArch(t *testing.T) {
	x, y := kernelOf(t, amd64), kernelOf(t, arm64)
	xs, ys := proxyFilters(t, amd64, x), proxyFilters(t, arm64, y)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range xs {
		for call, want := range map[string]uint32{
			"connect": unix.SECCOMP_RET_USER_NOTIF, "execve": unix.SECCOMP_RET_USER_NOTIF, "fchmodat": unix.SECCOMP_RET_USER_NOTIF,
			"bind": returned(unix.EACCES), "read": returned(0),
		} {
			if got := verdict(t, ys[i], y.abi, y.number(t, call)); got != want {
				t.Errorf("%s on arm64: got %#x, want %#x", call, got, want)
			}
		}
		values := []uint64{0}
		for _, instruction := range xs[i] {
			if jump, ok := instruction.(bpf.JumpIf); ok {
				values = append(values, uint64(jump.Val))
			}
		}
		pick := func() uint64 { return values[random.IntN(len(values))] }
		for _, call := range slices.Sorted(maps.Keys(y.calls)) {
			if _, shared := x.calls[call]; !shared {
				continue
			}
			for range 20 {
				args := []uint64{pick(), pick(), pick(), pick()}
				if got, want := verdict(t, ys[i], y.abi, y.calls[call], args...), verdict(t, xs[i], x.abi, x.calls[call], args...); got != want {
					t.Fatalf("%s%#x: %#x on arm64, and %#x on amd64", call, args, got, want)
				}
			}
		}
	}
}
