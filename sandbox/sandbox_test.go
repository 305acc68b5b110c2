//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/testnet"
	"github.com/postern/postern/sandbox/internal/lockdown"
)

func TestMain(m *testing.M) { os.Exit(testnet.Seal(m)) }

// runAt runs a script as a kernel with that Landlock ABI would, and returns its output.
func runAt(t *testing.T, abi int, l Layout, afterBuild func(), script string) string {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	box, err := New(os.Stdin, out, out)
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	box.init.abi = abi
	if _, err := box.Build(l); err != nil {
		t.Fatal(err)
	}
	afterBuild()
	_, err = box.Run(Command{Args: []string{"sh", "-c", script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: l.Write[0]})
	text, readErr := os.ReadFile(out.Name())
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	return strings.Join(strings.Fields(string(text)), " ")
}

func TestExternalHostSocketsInPlainViewAtEachABI(t *testing.T) {
	testnet.Require(t)
	latest, err := lockdown.LandlockABI()
	if _, statErr := os.Stat("/usr/bin/python3"); errors.Join(err, statErr) != nil {
		testnet.Skip(t, fmt.Sprint("it needs Landlock and python3: ", errors.Join(err, statErr)))
	}
	for abi := 1; abi <= latest; abi++ {
		read, write := t.TempDir(), t.TempDir()
		listen := func(path string) {
			l, err := net.Listen("unix", path)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { l.Close() })
		}
		listen(read + "/s")
		listen(write + "/s")
		got := runAt(t, abi, Layout{Read: []string{read}, Write: []string{write}}, func() { listen(write + "/late") },
			`python3 -c 'import socket, sys
for path in sys.argv[1:]: print(socket.socket(socket.AF_UNIX).connect_ex(path) == 0)' `+read+"/s s late "+SocketPath)
		// A socket made after the start is the control, and the documented limit of an old kernel.
		want := "False False True True"
		if abi >= lockdown.ClosesSockets {
			want = "False False False True"
		}
		if got != want {
			t.Errorf("ABI %d: got %s, want %s", abi, got, want)
		}
	}
}

func TestOnlyAMissingProgramIsNotFound(t *testing.T) {
	testnet.Require(t)
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/script", []byte("#!/missing\n"), 0o700))
	check(t, os.WriteFile(dir+"/text", nil, 0o600))
	for name, want := range map[string]StartError{"missing": {Status: 127, NotFound: true}, "script": {Status: 127}, "text": {Status: 126}} {
		box, err := New(os.Stdin, os.Stdout, os.Stderr)
		check(t, err)
		defer box.Close()
		_, err = box.Build(Layout{Read: []string{dir}})
		check(t, err)
		_, err = box.Run(Command{Args: []string{name}, Env: []string{"PATH=" + dir}})
		if e, ok := errors.AsType[*StartError](err); !ok || e.Status != want.Status || e.NotFound != want.NotFound {
			t.Errorf("%s: got %#v", name, err)
		}
	}
}
