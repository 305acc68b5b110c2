//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/initproc"
	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/execwatch"
	"github.com/postern/postern/sandbox/internal/lockdown"
	"github.com/postern/postern/sandbox/internal/proctree"
	"github.com/postern/postern/sandbox/internal/rootfs"
	"github.com/postern/postern/sandbox/internal/syscallproxy"
)

// A bare is what a sandbox has in the place of namespaces.
type bare struct {
	dir     runDir
	home    string
	doors   doors
	errands syscallproxy.Runner
}

// NewLandlock is New for a host that allows no user namespaces. Landlock and seccomp
// alone confine the tree, and the caller's process makes each connection for it.
// That is weaker, as docs/guides/postures.md sets out, and it changes these things:
//
//   - Build fails for Overlays, Binds and a ShadowStore, and for Hide or Protect within Write.
//   - OwnDir is a temporary directory, whose path takes its place in Files and in the Command's Env.
//     Files that would replace the host's are left out.
//   - Run sets HOME to the private home's own path, and TMPDIR to a new directory.
//     In OwnDir, the links home and tmp lead to those.
//   - Nothing inside can listen, so Inside.Dial fails. There is no UDP, so Inside.DNSPackets is nil.
//   - Run fails for Limits.Tasks, which would count all the user's processes.
func NewLandlock(stdin, stdout, stderr *os.File) (*Sandbox, error) {
	s, err := newSandbox(stdin, stdout, stderr)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(checkBareABI(s.abi), proctree.Check()); err != nil {
		return nil, err
	}
	dir, err := newRunDir()
	if err != nil {
		return nil, fmt.Errorf("can't make the sandbox's temporary directory: %w; set TMPDIR", err)
	}
	s.bare = &bare{dir: dir}
	if err := s.begin(initproc.StartKeeper(s.descriptors(), string(dir))); err != nil {
		return nil, errors.Join(err, dir.remove())
	}
	return s, nil
}

func checkBareABI(abi int) error {
	if abi < lockdown.Renames {
		return step.Landlock.Failed(fmt.Errorf("without namespaces, a sandbox needs Landlock ABI %d (Linux 5.19), and this kernel has ABI %d",
			lockdown.Renames, abi))
	}
	return nil
}

func (s *Sandbox) buildBare(l Layout) (*Inside, error) {
	b := s.bare
	if len(l.Overlays) > 0 || len(l.Binds) > 0 || l.ShadowStore != "" {
		return nil, errors.New("an overlay, a bind or a shadow needs a mount namespace")
	}
	view, err := rootfs.NewView(rootfs.Wishes{
		Read: l.Read, Write: l.Write, Sockets: l.Sockets, Home: l.Home, Hide: l.Hide, Protect: l.Protect,
		Programs: l.Programs, Superuser: <-s.survey,
	})
	if err != nil {
		return nil, err
	} else if fspath.WithinAny(string(b.dir), view.Writable) {
		return nil, fmt.Errorf("the sandbox's own files can't be in %s, where it may write; set TMPDIR to another directory", filepath.Dir(string(b.dir)))
	}
	if b.home, err = b.dir.furnish(l); err != nil {
		return nil, fmt.Errorf("can't write the sandbox's own files: %w", err)
	}
	view.Grants = append(view.Grants, lockdown.Grant{Path: b.dir.own(OwnDir), Access: lockdown.Read})
	for _, dir := range []string{b.home, b.dir.temp()} {
		view.Writable, view.Grants = append(view.Writable, dir), append(view.Grants, lockdown.Grant{Path: dir, Access: lockdown.Write})
	}
	if <-s.init.Started; s.init.Err != nil {
		return nil, fmt.Errorf("can't start the sandbox's init process: %w", s.init.Err)
	}
	b.errands.Door = b.doors.find
	b.errands.Writable, b.errands.Sockets = view.Writable, view.Sockets

	_ = s.conn.Send(order{Plan: rootfs.Plan{Grants: view.Grants}, LandlockABI: s.abi}) // as in Build
	notifyForwarded(s.signals)
	r, err := s.receive()
	if err != nil {
		return nil, err
	}
	b.errands.Tree = proctree.Root(r.PID)
	inside := b.doors.open(l.LocalPorts)
	inside.LandlockABI = s.abi
	if inside.Socket, err = b.listenUnix(SocketPath); err != nil {
		return nil, err
	}
	if l.SSHAgent {
		if inside.SSHAgent, err = b.listenUnix(SSHAgentPath); err != nil {
			return nil, errors.Join(err, inside.Socket.Close())
		}
	}
	return inside, nil
}

// listenUnix opens a door in OwnDir, which only this user can enter.
func (b *bare) listenUnix(name string) (net.Listener, error) {
	path := b.dir.own(name)
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, fmt.Errorf("%w; if that path is too long for a socket, set TMPDIR to a shorter one", err)
	}
	b.errands.Sockets = append(b.errands.Sockets, path)
	return l, nil
}

// prepareBare completes a launch, and begins to answer the calls that will be held.
func (s *Sandbox) prepareBare(l *launch) error {
	b := s.bare
	if l.Tasks > 0 {
		return errors.New("without namespaces, only a cgroup can limit the number of processes")
	}
	l.Env = b.environment(l.Env)
	_ = s.conn.Send(order{Watch: b.errands.Exec != nil}) // as in Build
	if _, err := s.receive(); err != nil {
		return err
	}
	listener, err := s.conn.ReceiveFD()
	if err != nil {
		return err
	}
	if err := execwatch.CanRead(int(b.errands.Tree)); err != nil {
		listener.Close()
		return unreadable(err)
	}
	go b.errands.Serve(listener)
	return nil
}

func (b *bare) environment(given []string) []string {
	// glibc then asks for names by TCP, which leads to Inside.DNSStream.
	env := []string{"HOME=" + b.home, "TMPDIR=" + b.dir.temp(), "RES_OPTIONS=use-vc"}
	own := len(env)
	for _, entry := range given {
		name, _, _ := strings.Cut(entry, "=")
		if !slices.ContainsFunc(env[:own], func(e string) bool { return strings.HasPrefix(e, name+"=") }) {
			env = append(env, string(b.dir.relocate([]byte(entry))))
		}
	}
	return env
}

// closeBare has the keeper end the tree, and waits until it has.
func (s *Sandbox) closeBare() error {
	if s.init.Err == nil {
		if err := unix.Shutdown(s.init.Control, unix.SHUT_RDWR); err != nil {
			return os.NewSyscallError("shutdown", err)
		}
		for errors.Is(unix.Waitid(unix.P_PID, s.init.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) { //nolint:revive // it only tries again
		}
	}
	return s.bare.dir.remove()
}
