//go:build linux

package sandbox

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/rootfs"
)

// An order goes to init. The first has the plan, the next may be to watch programs,
// then comes the command, and each later one is a signal. Without namespaces the second
// always comes, and asks for the listener.
type order struct {
	Plan        rootfs.Plan
	LocalPorts  []uint16
	SSHAgent    bool
	LandlockABI int
	Watch       bool
	Command     launch
	Signal      syscall.Signal
}

// A launch is what init needs of a Command.
type launch struct {
	Args, Env []string
	Dir       string
	Data      int64
	Tasks     int
	Heartbeat bool // its descriptor follows
	Cgroup    bool // and then this one's
	Time      time.Duration
}

// A report comes from init.
type report struct {
	Kind    reportKind
	Failure step.Flat
	Status  int
	PID     int    // init's own, where it is not 1
	Sockets []role // their descriptors follow
	Diag    bool   // a sock_diag socket follows the seccomp listener
}

type reportKind uint8

const (
	failed reportKind = iota
	built
	notStarted
	stopped
	exited
	watching
	notWatching
	timeUp
)

// A role is a socket's field in Inside.
type role uint8

const (
	proxyPort role = iota
	proxySocket
	catchAll
	localPort
	dnsStream
	dnsPackets
	dialer
	sshAgent
	shadower
)

// signalQueue is how many signals may wait to be passed on.
const signalQueue = 32

// notifyForwarded subscribes to the signals that are passed on to the command.
// One that is ignored, as under nohup, stays ignored for the command too.
func notifyForwarded(c chan<- os.Signal) {
	for _, sig := range []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT,
	} {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}
