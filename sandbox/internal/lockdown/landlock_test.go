//go:build linux

package lockdown

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/test/testnet"
)

// Landlock holds by itself, with no namespace or mount, at each ABI up to the
// kernel's. ABI 0 is the control.
func TestLandlock(t *testing.T) {
	latest, err := LandlockABI()
	if err != nil {
		testnet.Skip(t, err.Error())
	}
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	for _, name := range []string{"read", "write", "closed"} {
		if err := errors.Join(os.Mkdir(at(name), 0o700), os.WriteFile(at(name+"/file"), nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for _, address := range []string{"@" + dir, at("write/socket"), at("read/door")} {
		l, err := net.Listen("unix", address)
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
	}
	neighbour := exec.Command("sleep", "60")
	if err := neighbour.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = neighbour.Process.Kill(); _ = neighbour.Wait() }()

	open := func(name string, flags int) func() error {
		return func() error { f, err := os.OpenFile(at(name), flags, 0o600); f.Close(); return err }
	}
	dial := func(address string) func() error {
		return func() error {
			conn, err := net.Dial("unix", address)
			if err == nil {
				conn.Close()
			}
			return err
		}
	}
	const never = 1000
	probes := map[string]struct {
		try       func() error
		refusedAt int
	}{
		"read a granted file":   {open("read/file", os.O_RDONLY), never},
		"write a granted file":  {open("write/new", os.O_WRONLY|os.O_CREATE), never},
		"connect to the door":   {dial(at("read/door")), never},
		"read another file":     {open("closed/file", os.O_RDONLY), 1},
		"write a read-only one": {open("read/file", os.O_WRONLY), 1},
		"truncate it":           {func() error { return os.Truncate(at("read/file"), 0) }, 3},
		"signal a neighbour":    {func() error { return unix.Kill(neighbour.Process.Pid, 0) }, ScopesSignals},
		"an abstract socket":    {dial("@" + dir), 6},
		"a socket by path":      {dial(at("write/socket")), 9},
	}
	grants := []Grant{{at("read"), Read}, {at("read/door"), Connect}, {at("write"), Write}, {at("missing"), Read}}
	for abi := range latest + 1 {
		problems := make(chan error)
		go func() {
			runtime.LockOSThread() // for good: the thread ends with the goroutine
			var err error
			if abi > 0 {
				err = errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), Landlock(abi, grants))
			}
			for name, p := range probes {
				if got := p.try(); errors.Is(got, os.ErrPermission) != (abi >= p.refusedAt) || got != nil && abi < p.refusedAt {
					err = errors.Join(err, errors.New(fmt.Sprint(name, ": ", got)))
				}
			}
			problems <- err
		}()
		if err := <-problems; err != nil {
			t.Errorf("ABI %d: %v", abi, err)
		}
	}
}
