//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/initproc"
	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/internal/util/step"
	"github.com/postern/postern/sandbox/internal/initconn"
	"github.com/postern/postern/sandbox/internal/lockdown"
	"github.com/postern/postern/sandbox/internal/rootfs"
	"github.com/postern/postern/sandbox/internal/sockowner"
)

// A Sandbox runs one command. Call Build, then Run; Close may come at any time.
// From Build to Close, it catches the signals that it passes on.
type Sandbox struct {
	streams [3]*os.File
	abi     int // of Landlock
	conn    *initconn.Conn[order, report]
	init    *initproc.Process
	survey  chan *rootfs.Survey
	signals chan os.Signal
	shadows shadowClient
	bare    *bare // nil if there are namespaces

	owners     sockowner.Finder
	everyOwner sockowner.Quick

	closing sync.Once
	closed  chan struct{}
}

// New begins to make the namespaces, and returns without waiting for them.
// The command will have the three files as its standard streams.
func New(stdin, stdout, stderr *os.File) (*Sandbox, error) {
	s, err := newSandbox(stdin, stdout, stderr)
	if err == nil {
		err = s.begin(initproc.Start(s.descriptors()))
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

func newSandbox(stdin, stdout, stderr *os.File) (*Sandbox, error) {
	s := &Sandbox{streams: [3]*os.File{stdin, stdout, stderr}, closed: make(chan struct{})}
	s.signals = make(chan os.Signal, signalQueue)
	for _, f := range s.streams {
		if info, err := f.Stat(); err != nil {
			return nil, err
		} else if info.IsDir() {
			return nil, fmt.Errorf("%s is a directory, which would lead out of the sandbox", f.Name())
		}
	}
	var err error
	if s.abi, err = lockdown.LandlockABI(); err != nil {
		return nil, step.Landlock.Failed(err)
	}
	return s, nil
}

func (s *Sandbox) descriptors() [3]uintptr {
	return [3]uintptr{s.streams[0].Fd(), s.streams[1].Fd(), s.streams[2].Fd()}
}

func (s *Sandbox) begin(process *initproc.Process, err error) error {
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	s.init = process
	s.conn = initconn.New[order, report](os.NewFile(uintptr(s.init.Control), "control"))
	s.survey = make(chan *rootfs.Survey, 1)
	go func() {
		defer close(s.survey)
		if os.Geteuid() == 0 {
			s.survey <- rootfs.TakeSurvey()
		}
	}()
	return nil
}

// Close kills whatever still runs inside.
func (s *Sandbox) Close() error {
	var err error
	s.closing.Do(func() {
		if <-s.init.Started; s.bare != nil {
			err = s.closeBare()
		} else if s.init.Err == nil {
			err = unix.Kill(s.init.PID, unix.SIGKILL)
		}
		err = errors.Join(err, s.conn.Close())
		close(s.closed)
		s.everyOwner.Use(nil)
		go signal.Stop(s.signals) // it waits for the runtime
		s.init.Release()
	})
	return err
}

// Program returns the name that the process with a TCP or UDP socket at addr gives
// itself. It is empty if that can't be found, or is asked for too often.
func (s *Sandbox) Program(addr net.Addr) string {
	select {
	case <-s.closed:
		return "" // the id may be another process's by now
	default:
		if s.bare != nil {
			return s.bare.doors.program(addr)
		}
		<-s.init.Started
		proc := fmt.Sprintf("/proc/%d/root/proc", s.init.PID)
		if client, ok := addr.(peer.Addr); ok {
			return s.everyOwner.Name(proc, client)
		}
		return s.owners.Name(proc, addr)
	}
}

var errKilled = errors.New("the sandbox's init process was killed")

// receive returns init's next report, or its complaint as an error.
func (s *Sandbox) receive() (report, error) {
	r, err := s.conn.Receive()
	switch {
	case err != nil:
		return r, errKilled
	case r.Kind == failed:
		return r, r.Failure.Err()
	}
	return r, nil
}

// holds reports whether a process is inside.
func (s *Sandbox) holds(pid int) bool {
	if s.bare != nil {
		return s.bare.errands.Tree.Holds(pid)
	}
	namespace := func(pid int) string {
		name, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
		return name
	}
	return namespace(pid) != "" && namespace(pid) == namespace(s.init.PID)
}
