//go:build linux

package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/initproc"
	"github.com/postern/postern/internal/util/netns"
	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/initconn"
	"github.com/postern/postern/sandbox/internal/proctree"
	"github.com/postern/postern/sandbox/internal/rootfs"
)

func init() {
	switch {
	case len(os.Args) == 1 && os.Args[0] == initproc.Name && os.Getpid() == 1:
		serveOwner((*initProcess).run)
	case len(os.Args) == 1 && os.Args[0] == bareInitName:
		serveOwner((*initProcess).runBare)
	case len(os.Args) == 2 && os.Args[0] == initproc.KeeperName:
		serveOwner(func(*initProcess) (report, error) {
			err := keep()
			_ = runDir(os.Args[1]).remove()         // an owner that still lives tries again, and tells
			return report{}, cmp.Or(err, errKilled) // which is not read, if init has had the last word
		})
	}
}

// serveOwner takes the process over.
func serveOwner(run func(*initProcess) (report, error)) {
	p := &initProcess{conn: initconn.New[report, order](os.NewFile(initproc.ControlFD, "control"))}
	last, err := run(p)
	if err != nil {
		last = report{Kind: failed, Failure: step.Flatten(err)}
	}
	// The owner leaves on the last report, while the kernel still takes the
	// namespaces down. Whoever reads the streams shouldn't wait for that.
	_ = unix.CloseRange(0, 2, 0)
	_ = p.conn.Send(last)
	os.Exit(0)
}

// An initProcess is process 1 inside. When it ends, the kernel kills all the others.
//
// It keeps its capabilities, to lay covers again, and takes orders only from
// outside. The command can't trace it: it is not dumpable, has more
// capabilities, and is outside the command's Landlock domain.
type initProcess struct {
	conn    *initconn.Conn[report, order]
	network network
	// These are zero in a PID namespace, where the owner's process group reads as 0.
	tree  proctree.Root
	group int
}

// signalAll reaches every other process inside.
func (p *initProcess) signalAll(sig syscall.Signal) {
	if p.tree != 0 {
		p.tree.Signal(sig, nil)
	} else if os.Getpid() == 1 {
		_ = unix.Kill(-1, sig)
	}
}

func (p *initProcess) run() (report, error) {
	if err := errors.Join(
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		unix.CloseRange(initproc.ControlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC),
		unix.Sethostname([]byte(hostname)),
	); err != nil {
		return report{}, step.UserNamespace.Failed(fmt.Errorf("can't use the new namespaces: %w", err))
	}
	netns.OpenLowPorts()
	ports, networked := make(chan []uint16, 1), make(chan error, 1)
	go func() { networked <- p.network.setUp(ports) }()
	first, err := p.conn.Receive()
	if err != nil {
		return report{}, err
	}
	ports <- first.LocalPorts
	coverLost, err := p.build(first.Plan, first.SSHAgent, networked)
	if err != nil {
		return report{}, err
	}

	confined := newConfinedThread(func() error { return confine(first.LandlockABI, first.Plan.Grants) })
	signals := make(chan os.Signal, signalQueue)
	notifyForwarded(signals)
	next, err := p.conn.Receive()
	for err == nil && next.Watch {
		if err = p.watch(confined); err == nil {
			next, err = p.conn.Receive()
		}
	}
	if err != nil {
		return report{}, err
	}
	return p.runCommand(confined, &next.Command, signals, coverLost)
}

func (p *initProcess) runCommand(confined confinedThread, l *launch, signals <-chan os.Signal, coverLost <-chan error) (report, error) {
	if l.Heartbeat {
		f, err := p.conn.ReceiveFD()
		if err != nil {
			return report{}, err
		}
		go beat(f)
	}
	pid, err := p.spawn(confined, l)
	if e, ok := errors.AsType[*StartError](err); ok {
		return report{Kind: notStarted, Status: e.Status, Failure: step.Flatten(e)}, nil
	} else if err != nil {
		return report{}, err
	}
	return p.supervise(pid, l.Time, signals, coverLost)
}

// beat sets a file's times to the present for as long as init lives.
func beat(f *os.File) {
	for tick := time.Tick(HeartbeatInterval); ; <-tick {
		_ = unix.UtimesNanoAt(int(f.Fd()), "", nil, unix.AT_EMPTY_PATH)
	}
}

func (p *initProcess) build(plan rootfs.Plan, wantsAgent bool, networked <-chan error) (coverLost <-chan error, err error) {
	root, err := rootfs.Build(plan)
	if err == nil {
		err = root.Fill(p.conn.ReceiveBytes)
	}
	if err != nil {
		return nil, step.Mounts.Failed(fmt.Errorf("can't build the sandbox's root: %w", err))
	}
	if err = <-networked; err == nil {
		err = p.network.listenUnix(proxySocket, SocketPath)
	}
	if err == nil && wantsAgent {
		err = p.network.listenUnix(sshAgent, SSHAgentPath)
	}
	if err != nil {
		return nil, step.Network.Failed(fmt.Errorf("can't set the sandbox's network up: %w", err))
	}
	keeper, err := root.Seal()
	if err == nil && plan.ShadowRoots != nil {
		err = p.serveShadows(keeper)
	}
	if err != nil {
		return nil, step.Mounts.Failed(fmt.Errorf("can't build the sandbox's root: %w", err))
	}
	err = p.conn.Send(report{Kind: built, Sockets: p.network.roles})
	for _, fd := range p.network.fds {
		err = errors.Join(err, p.conn.SendFD(fd), unix.Close(fd))
	}
	return keeper.Lost, err
}

// echoWindow is how long init waits for its own copy of a forwarded signal.
const echoWindow = 20 * time.Millisecond

// supervise passes signals on until the command ends.
//
// A signal to the whole process group, such as Ctrl-C, reaches the command by
// itself, and must not arrive twice. Init is in that group too: so it passes a
// signal on only if it has not just had the same one.
func (p *initProcess) supervise(pid int, limit time.Duration, signals <-chan os.Signal, coverLost <-chan error) (report, error) {
	forwarded, ownerGone := make(chan syscall.Signal), make(chan error, 1)
	go func() {
		for {
			o, err := p.conn.Receive()
			if err != nil {
				ownerGone <- err
				return
			}
			time.AfterFunc(echoWindow, func() { forwarded <- o.Signal })
		}
	}()
	done := make(chan int)
	go func() { done <- p.reap(pid) }()

	var deadline <-chan time.Time
	if limit > 0 {
		deadline = time.After(limit)
	}
	late := false

	echoes := map[os.Signal][]time.Time{}
	recent := func(sig os.Signal) []time.Time {
		times := echoes[sig]
		for len(times) > 0 && time.Since(times[0]) > time.Second {
			times = times[1:]
		}
		return times
	}
	for {
		select {
		case sig := <-signals:
			echoes[sig] = append(recent(sig), time.Now())
		case sig := <-forwarded:
			times := recent(sig)
			echoes[sig] = times[min(1, len(times)):]
			if group, _ := unix.Getpgid(pid); len(times) == 0 || group != p.group {
				_ = unix.Kill(pid, sig)
			}
		case <-deadline:
			late = true
			p.endForTime()
		case status := <-done:
			if late {
				status = timedOut
			}
			return report{Kind: exited, Status: status}, nil
		case err := <-coverLost:
			p.signalAll(unix.SIGKILL)
			return report{}, fmt.Errorf("stopped the sandbox, as a file can't be kept hidden or protected: %w", err)
		case err := <-ownerGone:
			return report{}, err
		}
	}
}

// reap collects orphans until the command ends. Then it kills and collects
// everything else, and returns the command's status.
func (p *initProcess) reap(command int) int {
	status := 0
	for {
		var ws unix.WaitStatus
		pid, err := unix.Wait4(-1, &ws, unix.WUNTRACED|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.ECHILD):
			return status
		case err != nil || pid != command:
		case ws.Stopped():
			// The terminal sends these two to the owner as well, while they share a group.
			sig := ws.StopSignal()
			group, _ := unix.Getpgid(command)
			if ownerHasIt := group == p.group && (sig == unix.SIGTTIN || sig == unix.SIGTTOU); !ownerHasIt && sig != unix.SIGTRAP {
				_ = p.conn.Send(report{Kind: stopped})
			}
		default:
			if status = ws.ExitStatus(); ws.Signaled() {
				status = 128 + int(ws.Signal())
			}
			if p.tree != 0 {
				proctree.End()
			}
			p.signalAll(unix.SIGKILL)
		}
	}
}
