//go:build linux

package seccomp

import (
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// receivers is how many threads wait for notifications. One is not enough, because a thread
// that has just received one may not be scheduled again for a while.
const receivers = 4

// maxCalls is the most notifications that may be received and not yet answered. Others wait in
// the kernel. The number of threads inside is no bound, since a killed thread's handler keeps running.
const maxCalls = 1024

// Serve calls answer on a new goroutine for each notification, until no process has the filter.
//
// Until a system call is received, any signal that its process handles makes it fail with
// EINTR. To keep that window short, several threads do nothing but receive.
func (l Listener) Serve(answer func(*Notification)) { l.serve(maxCalls, answer) }

func (l Listener) serve(atOnce int, answer func(*Notification)) {
	threads, slots := receivers, make(chan struct{}, atOnce)
	if l.poll {
		threads = 1
	}
	var working sync.WaitGroup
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
