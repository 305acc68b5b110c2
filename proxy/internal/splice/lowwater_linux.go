package splice

import (
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// longestWait is how long bytes may wait for a pipe's worth to gather.
	longestWait = time.Millisecond
	// bytesPerWait is how much a stream must move for each wait that lasts that long. So only bulk transfers wait at
	// all, and they lose a few percent at most. A stream can save up for savedWaits.
	bytesPerWait, savedWaits = 16 << 20, 4
)

// A lowWater has the kernel wake the reader of a fast stream only when a pipe's worth has arrived, with SO_RCVLOWAT.
// Otherwise each TLS record that a server sends costs a wake-up and three system calls.
type lowWater struct {
	spent   int64 // the bytes of the stream that have paid for waits
	timer   *time.Timer
	expired atomic.Bool
}

// raise is called before each wait for the socket, with its descriptor and the number of bytes that it has given.
func (l *lowWater) raise(socket syscall.RawConn, fd uintptr, moved int64) {
	if l.expired.Swap(false) {
		l.spent = max(l.spent, moved-savedWaits*bytesPerWait) + bytesPerWait
	}
	if moved-l.spent < bytesPerWait {
		return
	}
	// Lowering the mark wakes the reader only for TCP, and only since Linux 4.18, which also added TCP_INQ.
	if l.timer == nil {
		if _, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_INQ); err != nil {
			l.spent = math.MaxInt64
			return
		}
	}
	setMark(fd, pipeSize)
	if l.timer != nil {
		l.timer.Reset(longestWait)
		return
	}
	l.timer = time.AfterFunc(longestWait, func() {
		l.expired.Store(true)
		_ = socket.Control(func(fd uintptr) { setMark(fd, 1) })
	})
}

func setMark(fd uintptr, bytes int) {
	_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes)
}
