package database

import (
	"bufio"
	"errors"
	"io"
	"net"

	"github.com/postern/postern/internal/network/netconn"
)

// filterBuffer is the size of each of a Filter's buffers, in bytes.
const filterBuffer = 32 << 10

// A ReadAhead is a connection that is read through Reader, which holds bytes that have already been taken from it.
type ReadAhead struct {
	net.Conn
	Reader io.Reader
}

func (c ReadAhead) Read(p []byte) (int, error) { return c.Reader.Read(p) }

// CloseWrite ends the direction towards the peer.
func (c ReadAhead) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// A Filter is a connection whose bytes a protocol must read before they are passed on. Only Copy can read it.
type Filter struct {
	ReadAhead
	// Run passes on what it reads, until an error. The error io.EOF is a clean end. Whatever it has written is
	// flushed whenever it waits for more to read.
	Run func(in *bufio.Reader, out *bufio.Writer) error
}

// NewFilter returns a Filter for a connection from which nothing has been read ahead.
func NewFilter(c net.Conn, run func(*bufio.Reader, *bufio.Writer) error) *Filter {
	return &Filter{ReadAhead{c, c}, run}
}

// Read fails, so that no copy can go round the filter.
func (*Filter) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

// Copy copies from a connection that a LogIn has returned, and returns the number of bytes that it has written.
func Copy(dst, src net.Conn) (int64, error) {
	f, ok := src.(*Filter)
	if !ok {
		return netconn.Copy(dst, src)
	}
	counted := &counter{Writer: dst}
	out := bufio.NewWriterSize(counted, filterBuffer)
	err := f.Run(bufio.NewReaderSize(flushing{f.Reader, out}, filterBuffer), out)
	if flushed := out.Flush(); errors.Is(err, io.EOF) {
		err = flushed
	}
	return counted.written, err
}

// Pass copies n bytes from in to out.
func Pass(out io.Writer, in *bufio.Reader, n int) error {
	for n > 0 {
		if _, err := in.Peek(1); err != nil {
			return err
		}
		part, _ := in.Peek(min(n, in.Buffered()))
		if _, err := out.Write(part); err != nil {
			return err
		}
		_, _ = in.Discard(len(part))
		n -= len(part)
	}
	return nil
}

type counter struct {
	io.Writer
	written int64
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	c.written += int64(n)
	return n, err
}

// flushing is a reader that flushes out before each read, since that may wait for an answer to what out holds.
type flushing struct {
	io.Reader
	out *bufio.Writer
}

func (f flushing) Read(p []byte) (int, error) {
	if err := f.out.Flush(); err != nil {
		return 0, err
	}
	return f.Reader.Read(p)
}
