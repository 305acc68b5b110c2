//go:build linux

package sandbox

import (
	"errors"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/initproc"
	"github.com/postern/postern/internal/util/netns"
	"github.com/postern/postern/sandbox/internal/initconn"
	"github.com/postern/postern/sandbox/internal/lockdown"
	"github.com/postern/postern/sandbox/internal/rootfs"
	"github.com/postern/postern/sandbox/internal/seccomp"
)

// namespacesInit is the main function of process 1 in the new namespaces. When that
// process exits, the kernel kills all the others.
//
// Init keeps its capabilities so that it can restore mounts while the command runs, and it
// takes requests only from the owner. The command can't attach a debugger to it: init is
// not dumpable, has more capabilities, and is outside the command's Landlock rules.
func namespacesInit(p *initProcess) (report, error) {
	// In a PID namespace, PID -1 means every process except init.
	p.signalAll = func(sig syscall.Signal) { _ = unix.Kill(-1, sig) }
	p.killAll = func() { p.signalAll(unix.SIGKILL) }
	if err := errors.Join(
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		unix.CloseRange(initproc.ControlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC),
		unix.Sethostname([]byte(Hostname)),
	); err != nil {
		return report{}, StepUserNamespace.errorf("can't use the new namespaces: %w", err)
	}
	netns.OpenLowPorts()
	// The network is set up while the owner is still making the plan.
	n, localPorts, networkReady := new(network), make(chan []uint16, 1), make(chan error, 1)
	go func() { networkReady <- n.setUp(localPorts) }()
	notifyForwarded(p.signals)
	first, err := p.receiveFirst()
	if err != nil {
		return report{}, err
	}
	localPorts <- first.LocalPorts
	first.Plan.Grants = append(first.Plan.Grants, first.Plan.SocketGrants()...)
	// Only Landlock needs the root, so the other layers are applied while that is being built.
	rootReady := make(chan struct{})
	landlock := func(abi int, grants []lockdown.Grant, open ...*os.File) error {
		<-rootReady
		return lockdown.Landlock(abi, grants, open...)
	}
	// With a terminal of its own, the command shares no process group with the owner.
	filter := seccomp.Options{I386: true, RefuseGroupKill: first.LandlockABI < lockdown.ScopesSignals && !first.Terminal}
	confined := newConfinedThread(func() error {
		if first.Plan.Nested {
			return nil // runNested does it later.
		}
		return p.confine(lockdown.DropPrivileges, landlock, first, filter)
	})
	p.guests.confine = confineGuestInNamespaces(first, filter)
	inputs := p.reopenInputs()
	defer inputs.returnOffsets()
	keeper, err := buildRoot(p, first, n, networkReady)
	if err != nil {
		return report{}, err
	}
	inputs.preferOwnRoot()
	p.mountLost = keeper.Lost
	if err := errors.Join(p.conn.Send(report{Kind: built, Sockets: n.roles}), p.conn.GiveFDs(n.fds...)); err != nil {
		return report{}, err
	}

	close(rootReady)
	next, err := p.conn.Receive()
	for err == nil && next.Watch {
		if err = interceptExecs(p, confined); err == nil {
			next, err = p.conn.Receive()
		}
	}
	// The signals so far have reached no command, so they must not pass for echoes of those that the owner forwards.
	for len(p.signals) > 0 {
		<-p.signals
	}
	if err != nil {
		return report{}, err
	} else if first.Plan.Nested {
		return p.runNested(confined, keeper, first.LandlockABI, filter, &next.Command)
	}
	return p.runCommand(confined, &next.Command)
}

// buildRoot switches to the sandbox's root file system, and creates the Unix sockets in it.
func buildRoot(p *initProcess, r request, n *network, networkReady <-chan error) (*rootfs.Keeper, error) {
	rootError := func(err error) error {
		step := StepMounts
		if errors.Is(err, rootfs.ErrOverlay) {
			step = StepOverlay
		}
		return step.errorf("can't build the sandbox's root: %w", err)
	}
	root, err := rootfs.Build(r.Plan)
	if err == nil {
		err = root.Fill(p.conn.ReceiveBytes)
	}
	if err != nil {
		return nil, rootError(err)
	}
	if err = <-networkReady; err == nil {
		err = n.listenUnix(proxySocket, SocketPath)
	}
	if err == nil && r.SSHAgent {
		err = n.listenUnix(sshAgent, SSHAgentPath)
	}
	if err == nil && r.Plan.Engine {
		err = n.listenUnix(engineSocket, EngineSocketPath)
	}
	if err != nil {
		return nil, StepNetwork.errorf("can't set the sandbox's network up: %w", err)
	}
	keeper, err := root.Seal()
	if err == nil && r.Plan.ShadowRoots != nil {
		err = serveShadows(n, keeper)
	}
	if err == nil && r.Plan.Shares {
		err = serveShares(n, keeper)
	}
	if err == nil && r.Plan.Engine {
		err = serveCopies(n, keeper)
	}
	if err != nil {
		return nil, rootError(err)
	}
	return keeper, nil
}

// serveShadows is init's side of SetShadows. It answers each list with an error, which is empty on success.
func serveShadows(n *network, keeper *rootfs.Keeper) error {
	f, err := n.socketPair(shadowControl)
	if err != nil {
		return err
	}
	conn := initconn.New[wireError, []rootfs.Shadow](f)
	go func() {
		defer conn.Close()
		for shadows, err := conn.Receive(); err == nil; shadows, err = conn.Receive() {
			var failure wireError
			if err := keeper.SetShadows(shadows); err != nil {
				failure = encodeError(&StepError{StepMounts, err})
			}
			_ = conn.Send(failure) // if this fails, so does the next Receive
		}
	}()
	return nil
}

// interceptExecs installs a seccomp filter that pauses every exec, and sends its listener
// to the owner. Init can't answer the execs itself: the thread that starts the command is
// blocked in vfork until the first one is answered.
func interceptExecs(p *initProcess, confined confinedThread) error {
	var listener int
	var refused error
	if err := confined.do(func() error {
		listener, refused = seccomp.InterceptExecs()
		return nil
	}); err != nil {
		return err
	}
	if refused != nil && p.guest != nil {
		return listenerError(refused).decode() // A guest must not run unwatched beside a command that is watched.
	} else if refused != nil {
		return p.conn.Send(report{Kind: notWatching, Failure: listenerError(refused)})
	}
	// A sock_diag socket looks up other sockets, but only in the network namespace
	// where it was created. The owner uses it to find a connection's process quickly.
	fds := []int{listener}
	if diag, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG); err == nil {
		fds = append(fds, diag)
	}
	return errors.Join(p.conn.Send(report{Kind: watching, Diag: len(fds) > 1}), p.conn.GiveFDs(fds...))
}
