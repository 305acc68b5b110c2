package splice

import (
	"cmp"
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/netconn"
)

const (
	pipeSize = 256 << 10
	flags    = unix.SPLICE_F_NONBLOCK | unix.SPLICE_F_MOVE
)

type pipe struct{ out, in int }

// spare holds empty pipes for reuse.
var spare = make(chan pipe, 8)

func takePipe() (pipe, error) {
	select {
	case p := <-spare:
		return p, nil
	default:
	}
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return pipe{}, err
	}
	if !connlimit.Allows(uintptr(fds[1])) {
		pipe{fds[0], fds[1]}.close()
		return pipe{}, unix.EMFILE
	}
	// If this fails, copying only takes more system calls.
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize)
	return pipe{fds[0], fds[1]}, nil
}

func (p pipe) giveBack() {
	select {
	case spare <- p:
	default:
		p.close()
	}
}

func (p pipe) close() {
	unix.Close(p.out)
	unix.Close(p.in)
}

// errNoSplice means that splicing is not possible and has lost no data, so an ordinary copy may still work.
var errNoSplice = errors.New("can't splice")

// A Copier copies in one direction. It holds a pipe only while there are bytes in it.
type Copier struct {
	dst, src        net.Conn
	to, from        syscall.RawConn
	onRead, onWrite func(fd uintptr) bool

	pipe        pipe
	held, moved int64
	err         error
	mark        lowWater
}

// New returns a Copier from src to dst. It allocates all that Copy needs, so that Copy can wait on a
// goroutine's smallest stack.
func New(dst, src net.Conn) *Copier {
	m := &Copier{dst: dst, src: src, to: rawConn(dst), from: rawConn(src)}
	if m.onRead, m.onWrite = m.fill, m.drain; m.to == nil || m.from == nil {
		m.err = errNoSplice
	}
	return m
}

// Copy is like io.Copy. It may be called only once.
func (m *Copier) Copy() (int64, error) {
	for m.err == nil {
		if err := m.from.Read(m.onRead); err != nil {
			return m.moved, err
		} else if m.held == 0 {
			break
		}
		if err := m.to.Write(m.onWrite); err != nil || m.err != nil {
			m.pipe.close()
			return m.moved, cmp.Or(err, m.err)
		}
		m.pipe.giveBack()
	}
	if errors.Is(m.err, errNoSplice) {
		n, err := netconn.Copy(m.dst, m.src)
		return m.moved + n, err
	}
	return m.moved, m.err
}

func rawConn(c net.Conn) (raw syscall.RawConn) {
	if socket, ok := c.(syscall.Conn); ok {
		raw, _ = socket.SyscallConn()
	}
	return raw
}

// fill moves bytes from the source into a pipe, and reports false if it must wait for some. At the end of the
// stream, held is 0.
func (m *Copier) fill(fd uintptr) bool {
	var err error
	if m.pipe, err = takePipe(); err != nil {
		m.err = errNoSplice
		return true
	}
	var errno syscall.Errno
	if m.held, errno = move(int(fd), m.pipe.in, pipeSize); m.held > 0 {
		return true
	}
	switch m.pipe.giveBack(); errno {
	case 0:
	case unix.EAGAIN:
		m.mark.raise(m.from, fd, m.moved)
	case unix.EINVAL, unix.ENOSYS:
		m.err = errNoSplice
	default:
		m.err = os.NewSyscallError("splice", errno)
	}
	return errno != unix.EAGAIN
}

func (m *Copier) drain(fd uintptr) bool {
	for m.held > 0 {
		n, errno := move(m.pipe.out, int(fd), m.held)
		if errno == unix.EAGAIN {
			return false
		} else if errno != 0 {
			m.err = os.NewSyscallError("splice", errno)
			break
		}
		m.held, m.moved = m.held-n, m.moved+n
	}
	return true
}

// move uses a raw system call, which is safe because it never blocks.
func move(from, to int, most int64) (int64, syscall.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(most), flags)
		if errno == 0 {
			return int64(n), 0
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}
