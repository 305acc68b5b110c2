//go:build linux

package seccomp

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// InterceptExecs makes every exec by the calling thread and its descendants wait for an
// answer on the returned descriptor, the listener. Call it after Restrict, whose filter
// takes priority and kills a process that uses an unknown ABI's call numbers.
//
// While the listener is open, the kernel refuses those processes a listener of their own.
// Once it is closed, their execs fail.
func InterceptExecs() (listener int, err error) {
	return Intercept(execFilter())
}

func execFilter() Code {
	execs := []uint32{unix.SYS_EXECVE, unix.SYS_EXECVEAT}
	return slices.Concat(ifI386(i386Call(execs...)(Notify()), Allow()), Call(execs...)(Notify()), Allow())
}

// Intercept is like InterceptExecs, for the system calls that the filter p selects.
func Intercept(p Code) (listener int, err error) {
	// WAIT_KILLABLE_RECV (Linux 5.19) lets only a fatal signal interrupt a call that has been received.
	listener, err = install(p, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(err, unix.EINVAL) {
		return install(p, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	}
	return listener, err
}

// A Notification is an intercepted system call that is waiting for its answer. Its layout
// is the kernel's struct seccomp_notif.
type Notification struct {
	id     uint64
	Thread uint32 // as the receiver's PID namespace numbers it
	_      uint32
	Number int32
	arch   uint32
	_      uint64
	Args   [6]uint64
}

// An answer is struct seccomp_notif_resp.
type answer struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// A Listener receives and answers notifications.
type Listener struct {
	fd   int
	poll bool // on this kernel the receive ioctl may block for ever, so poll comes first
}

// Listen wraps the descriptor that Intercept returned.
func Listen(fd int) Listener {
	// This flag (Linux 6.6) makes the caller and the listener wake each other on the same CPU, which is faster.
	_ = unix.IoctlSetInt(fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return Listener{fd, !ioctlNoticesTheEnd()}
}

func (l Listener) ioctl(request uintptr, arg unsafe.Pointer) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l.fd), request, uintptr(arg)); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

// receive waits for the next notification. It returns false once no process has the filter.
// If l.poll is set, only one goroutine at a time may call it.
func (l Listener) receive() (*Notification, bool) {
	// A signal can interrupt a system call until it is received, and waiting in the ioctl receives it soonest.
	for !l.poll || l.inUse(-1) {
		c := new(Notification)
		if err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(c)); !errors.Is(err, unix.ENOENT) {
			c.translate()
			return c, err == nil
		} else if !l.inUse(0) {
			break
		}
	}
	return nil, false
}

// inUse waits for a call as poll(2) does, and reports whether any process has the filter.
func (l Listener) inUse(timeout int) bool {
	for {
		ready := []unix.PollFd{{Fd: int32(l.fd), Events: unix.POLLIN}}
		// The kernel may report a signal as POLLERR.
		if _, err := unix.Poll(ready, timeout); !errors.Is(err, unix.EINTR) && ready[0].Revents != unix.POLLERR {
			return err == nil && ready[0].Revents&^unix.POLLIN == 0
		}
	}
}

// ioctlNoticesTheEnd reports whether this is Linux 6.11 or later, where a wait for a call ends with the last process.
func ioctlNoticesTheEnd() bool {
	var system unix.Utsname
	var major, minor int
	if unix.Uname(&system) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	}
	return major > 6 || major == 6 && minor >= 11
}

// IsPending reports whether c is still waiting. If it is, its thread ID has not been reused,
// so everything that was read through that ID so far really was the caller's.
func (l Listener) IsPending(c *Notification) bool {
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id)) == nil
}

// Continue lets the kernel carry out the system call.
func (l Listener) Continue(c *Notification) {
	l.send(answer{id: c.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// Finish makes the system call return errno, or success if that is 0. The kernel does not carry it out.
func (l Listener) Finish(c *Notification, errno unix.Errno) {
	l.send(answer{id: c.id, errno: -int32(errno)})
}

func (l Listener) send(a answer) {
	_ = l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&a)) // fails if the caller has been killed
}

// An addFD is struct seccomp_notif_addfd.
type addFD struct {
	id                       uint64
	how, fd, target, fdFlags uint32
}

// Replace makes the caller's descriptor target a copy of fd.
func (l Listener) Replace(c *Notification, target, fd, flags int) error {
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&addFD{c.id, unix.SECCOMP_ADDFD_FLAG_SETFD, uint32(fd), uint32(target), uint32(flags)}))
}

// Return makes the system call return a copy of the descriptor fd.
func (l Listener) Return(c *Notification, fd, flags int) error {
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&addFD{c.id, unix.SECCOMP_ADDFD_FLAG_SEND, uint32(fd), 0, uint32(flags)}))
}

// receivers is how many threads wait for notifications. One is not enough, because a thread
// that has just received one may not be scheduled again for a while.
const receivers = 4

// maxCalls is the most notifications that may be received and not yet answered. Others wait in
// the kernel. The number of threads inside is no bound, since a killed thread's handler keeps running.
const maxCalls = 1024

// Serve calls answer for each notification, concurrently, until no process has the filter.
//
// Until a system call is received, any signal that its process handles makes it fail with
// EINTR. To keep that window short, several threads do nothing but receive. One at a time may
// answer too, on the caller's own CPU, which saves waking another and being woken from it.
func (l Listener) Serve(answer func(*Notification)) { l.serve(maxCalls, answer) }

func (l Listener) serve(atOnce int, answer func(*Notification)) {
	threads, slots := receivers, make(chan struct{}, atOnce)
	if l.poll {
		threads = 1
	}
	var working sync.WaitGroup
	var answering sync.Mutex
	for range threads {
		working.Go(func() {
			// The thread is never unlocked, so it exits with this goroutine and its setting is not inherited.
			runtime.LockOSThread()
			shortenTimeSlice()
			for {
				slots <- struct{}{}
				c, ok := l.receive()
				if !ok {
					<-slots
					return
				}
				if threads > 1 && answering.TryLock() {
					answer(c)
					answering.Unlock()
					<-slots
					continue
				}
				working.Go(func() {
					answer(c)
					<-slots
				})
			}
		})
	}
	working.Wait()
}

// shortenTimeSlice makes the scheduler run this thread sooner after it wakes (Linux 6.12).
// The thread gets no more CPU time overall, and needs no privilege.
func shortenTimeSlice() {
	if attr, err := unix.SchedGetAttr(0, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
		attr.Runtime = uint64(100 * time.Microsecond)
		_ = unix.SchedSetAttr(0, attr, 0)
	}
}
