//go:build linux

package sandbox

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/test/escapeprobe"
	"github.com/postern/postern/internal/test/testnet"
	"github.com/postern/postern/sandbox/internal/lockdown"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// latestABI also brings up the loopback of the test's own network.
func latestABI(t *testing.T) int {
	t.Helper()
	testnet.Require(t)
	abi, err := lockdown.LandlockABI()
	if _, missing := os.Stat("/usr/bin/python3"); err != nil || missing != nil {
		testnet.Skip(t, "it needs Landlock and /usr/bin/python3")
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	defer unix.Close(fd)
	lo, err := unix.NewIfreq("lo")
	check(t, err)
	lo.SetUint16(unix.IFF_UP)
	check(t, unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo))
	return abi
}

// runLandlockAt runs Python as a kernel with that Landlock ABI would, and returns its output.
func runLandlockAt(t *testing.T, abi int, l Layout, limits Limits, afterBuild func(*Inside), args ...string) string {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	check(t, err)
	defer out.Close()
	box, err := NewLandlock(os.Stdin, out, out)
	check(t, err)
	defer box.Close()
	box.init.abi = abi
	inside, err := box.Build(l)
	check(t, err)
	defer inside.Socket.Close()
	if afterBuild != nil {
		afterBuild(inside)
	}
	_, err = box.Run(Command{Args: append([]string{"/usr/bin/python3", "-c"}, args...), Env: []string{"PATH=/usr/bin:/bin"}, Limits: limits})
	check(t, err)
	text, err := os.ReadFile(out.Name())
	check(t, err)
	return string(text)
}

func TestExternalTheBoundaryHoldsAtEachLandlockABI(t *testing.T) {
	latest := latestABI(t)
	for abi := lockdown.Renames; abi <= latest; abi++ {
		t.Run(fmt.Sprint(abi), func(t *testing.T) {
			dir, err := os.MkdirTemp("", "") // short enough for a socket
			check(t, err)
			defer os.RemoveAll(dir)
			closed, work := dir+"/closed", dir+"/work"
			check(t, os.Mkdir(work, 0o700))
			host := exec.Command("/usr/bin/python3", "-c", escapeprobe.Script, "host", closed, work)
			stdin, _ := host.StdinPipe()
			stdout, _ := host.StdoutPipe()
			check(t, host.Start())
			defer func() { stdin.Close(); _ = host.Wait() }()
			_, err = bufio.NewReader(stdout).ReadString('\n')
			check(t, err)

			l := Layout{Read: []string{closed + "/shown"}, Write: []string{work}}
			escapeprobe.Want(t, runLandlockAt(t, abi, l, Limits{}, nil, escapeprobe.Script, "outside", closed, work), "refused")
			escapeprobe.Want(t, runLandlockAt(t, abi, l, Limits{}, nil, escapeprobe.Script, "inside", closed, work), "works")
			if abi == latest {
				control, err := exec.Command("/usr/bin/python3", "-c", escapeprobe.Script, "outside", closed, work).Output()
				check(t, err)
				escapeprobe.Want(t, string(control), "works")
			}
		})
	}
}

func TestTheFirstLandlockABIIsRefused(t *testing.T) {
	if err := checkLandlockOnlyABI(1); FailedStep(err) != StepLandlock || !strings.Contains(err.Error(), "Linux 5.19") || checkLandlockOnlyABI(2) != nil {
		t.Errorf("got %v", err)
	}
}

// One thread connects while another swaps the address between the proxy's and that of a server on the host.
func TestExternalAnAddressThatChangesAfterItsCheckLeadsNowhereElse(t *testing.T) {
	latest := latestABI(t)
	server, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer server.Close()
	serve := func(in *Inside) {
		t.Cleanup(func() { in.Proxy.Close() })
		go func() {
			for conn, err := in.Proxy.Accept(); err == nil; conn, err = in.Proxy.Accept() {
				conn.Close()
			}
		}()
	}
	// ABI 3 has no rules for ports, which would hide a fault.
	got := runLandlockAt(t, min(latest, 3), Layout{}, Limits{}, serve, `
import ctypes, mmap, os, socket, struct, sys
shared = mmap.mmap(-1, 16)
door, server = [struct.pack("H", socket.AF_INET) + struct.pack(">H4B8x", int(port), 127, 0, 0, 1) for port in sys.argv[1:]]
if os.fork() == 0:
    while True:
        shared[:] = door
        shared[:] = server
connect, address, results = ctypes.CDLL(None).connect, (ctypes.c_char * 16).from_buffer(shared), {0: 0, -1: 0}
for _ in range(200000):
    with socket.socket() as s:
        results[connect(s.fileno(), address, 16)] += 1
    if min(results.values()) == 200:
        print("both")
        break
`, fmt.Sprint(firstProxyPort), fmt.Sprint(portOf(server.Addr())))
	check(t, server.SetDeadline(time.Now().Add(10*time.Millisecond)))
	if _, err := server.Accept(); err == nil || got != "both\n" {
		t.Errorf("the server's accept gave %v, and the command %q", err, got)
	}
}

func TestExternalTimeEndsTheWholeTreeWithoutNamespaces(t *testing.T) {
	got := runLandlockAt(t, latestABI(t), Layout{}, Limits{Time: time.Second, Data: 1 << 30}, nil, "import time; time.sleep(600); print('woke')")
	if got != "" {
		t.Errorf("got %q", got)
	}
}

func TestThePrivateHomeCanBeReadUntilClose(t *testing.T) {
	testnet.Require(t)
	home, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	for _, create := range []func(_, _, _ *os.File) (*Sandbox, error){New, NewLandlock} {
		box, err := create(os.Stdin, os.Stdout, os.Stderr)
		check(t, err)
		defer box.Close()
		_, err = box.Build(Layout{Home: home})
		check(t, err)
		dir, err := box.OpenDir(home)
		check(t, err)
		defer dir.Close()
		_, err = box.Run(Command{Args: []string{"/bin/sh", "-c", `echo >"$HOME/notes"`}, Env: []string{"HOME=" + home}})
		check(t, err)
		_, _ = box.init.receive() // this returns once init and the keeper have nothing more to say
		if names, err := dir.Readdirnames(0); err != nil || !slices.Contains(names, "notes") {
			t.Errorf("%T: after Run the home has %q, %v", box.backend, names, err)
		}
	}
}

func TestLandlockAloneRefusesWhatItCannotEnforce(t *testing.T) {
	testnet.Require(t)
	work := t.TempDir()
	file := work + "/file"
	check(t, os.WriteFile(file, nil, 0o600))
	for want, l := range map[string]Layout{
		"can't be hidden":         {Write: []string{work}, Hide: []string{file}},
		"or protected":            {Write: []string{work}, Protect: []string{file}},
		"needs a mount namespace": {Write: []string{work}, Overlays: []Overlay{{Path: work}}},
		"set TMPDIR":              {Write: []string{os.TempDir()}},
	} {
		box, err := NewLandlock(os.Stdin, os.Stdout, os.Stderr)
		check(t, err)
		if _, err := box.Build(l); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		check(t, box.Close())
		dir := box.backend.(*landlockBackend).dir
		if _, err := os.Stat(string(dir)); err == nil {
			t.Errorf("%s is left", dir)
		}
	}
}
