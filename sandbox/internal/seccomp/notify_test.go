//go:build linux

package seccomp

import (
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestCallsPastTheLimitWaitInTheKernel(t *testing.T) {
	const limit = receivers + 2
	callers := exec.Command("/bin/sh", "-c", "for _ in 1 2 3 4 5 6 7 8 9 10 11 12; do umask 77 & done; wait")
	listener, started := -1, make(chan error)
	go func() {
		runtime.LockOSThread() // the filter ends with the thread
		err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		if err == nil {
			listener, err = Intercept(append(Call(unix.SYS_UMASK)(Notify()), Allow()...))
		}
		if err == nil {
			err = callers.Start()
		}
		started <- err
	}()
	if err := <-started; err != nil {
		t.Fatal(err)
	}
	var received atomic.Int32
	l, full, release := Listen(listener), make(chan struct{}), make(chan struct{})
	go func() {
		defer unix.Close(listener)
		l.serve(limit, func(c *Notification) {
			if received.Add(1) == limit {
				close(full)
			}
			<-release
			l.Continue(c)
		})
	}()
	<-full
	time.Sleep(200 * time.Millisecond) // only a fault needs this time
	held := received.Load()
	close(release)
	if err := callers.Wait(); err != nil || held != limit || received.Load() < 2*limit {
		t.Errorf("%d calls were held at once and %d answered; the callers ended with %v", held, received.Load(), err)
	}
}
