//go:build linux

package testnet

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// sealedVariable is set in the restarted binary. Its value says whether the user namespace maps more than one
// user.
const sealedVariable = "TESTNET_SEALED"

// UserID is the unprivileged user that AsUser runs programs as.
const UserID = 4242

// Shadow is the made-up content of /etc/shadow and of the SSH host key.
const Shadow = "made-up-shadow-content"

// errUnsealed says why the tests are not sealed, if they aren't.
var errUnsealed = errors.New("TestMain did not call testnet.Seal")

// Seal restarts the test binary as user 0 of new namespaces, runs the tests there, and returns the exit
// status. If the machine allows no user namespaces, it runs the tests in place, and those that call Require
// skip.
func Seal(m *testing.M) int {
	if os.Getenv(sealedVariable) != "" {
		dir, err := os.MkdirTemp("", "testnet")
		if err == nil {
			defer os.RemoveAll(dir)
			err = replaceSystemFiles(dir)
		}
		errUnsealed = err
		return m.Run()
	}
	// Under nohup or as a background job these are ignored, and every program
	// that a test starts would inherit that. A caught signal is not inherited.
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	runtime.LockOSThread() // for Pdeathsig
	size, mode := 1, "one-user"
	if os.Geteuid() == 0 {
		size, mode = 65536, "all-users"
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), sealedVariable+"="+mode), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:                 unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET,
		UidMappings:                []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: size}},
		GidMappings:                []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: size}},
		GidMappingsEnableSetgroups: size > 1,
		Pdeathsig:                  unix.SIGKILL,
	}
	if errUnsealed = cmd.Start(); errUnsealed != nil {
		return m.Run()
	}
	if cmd.Wait() != nil {
		return 1
	}
	return 0
}

// replaceSystemFiles mounts made-up files over the machine's name servers, hosts, passwords and SSH host
// keys.
func replaceSystemFiles(dir string) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	for _, f := range []struct {
		path, text string
		mode       os.FileMode
	}{
		{"/etc/resolv.conf", "nameserver " + farAddr.String() + "\nsearch search.test\noptions timeout:2 attempts:1\n", 0o644},
		{"/etc/hosts", "127.0.0.1 localhost\n", 0o644},
		{"/etc/shadow", Shadow, 0o600},
	} {
		made := filepath.Join(dir, filepath.Base(f.path))
		if err := errors.Join(writeFile(made, f.text, f.mode), unix.Mount(made, f.path, "", unix.MS_BIND, "")); err != nil {
			return fmt.Errorf("replace %s: %w", f.path, err)
		}
	}
	if err := unix.Mount("tmpfs", "/etc/ssh", "tmpfs", 0, "mode=755"); errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	return os.WriteFile("/etc/ssh/ssh_host_ed25519_key", []byte(Shadow), 0o600)
}

// Require skips a test unless it is sealed.
func Require(t testing.TB) {
	t.Helper()
	if errUnsealed != nil {
		Skip(t, "it needs unprivileged user namespaces: "+errUnsealed.Error())
	}
}

// AsUser makes cmd run as UserID, with no capabilities.
func AsUser(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	if HasUsers() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: UserID, Gid: UserID}
		return
	}
	// Only one user is mapped, so a nested user namespace gives it the number UserID.
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: UserID, Size: 1}}
	cmd.SysProcAttr.GidMappings = cmd.SysProcAttr.UidMappings
}

// GiveToUser makes UserID the owner of a file.
func GiveToUser(path string) error {
	if !HasUsers() {
		return nil
	}
	return os.Lchown(path, UserID, UserID)
}

// HasUsers reports whether root and UserID are two users. If not, whichever
// of them a program runs as owns every file that a test makes.
func HasUsers() bool { return os.Getenv(sealedVariable) == "all-users" }
