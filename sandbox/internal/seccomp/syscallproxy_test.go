//go:build linux

package seccomp

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// The posture's own tests show on this machine's kernel that its filter is right. The other architecture's must then say the same.
func TestSyscallProxyFilterIsAlikeOnEachArch(t *testing.T) {
	x, y := kernelOf(t, "amd64"), kernelOf(t, "arm64")
	xs, ys := x.proxyFilters, y.proxyFilters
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
