package splice

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func pair(t *testing.T) (a, b *net.TCPConn) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	conn, err := net.Dial("tcp", l.Addr().String())
	if err == nil {
		a, _ = conn.(*net.TCPConn)
		b, err = l.AcceptTCP()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { a.Close(); b.Close() })
	return a, b
}

func TestEveryByteArrives(t *testing.T) {
	want := make([]byte, 5<<20+7)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	for name, wrap := range map[string]func(net.Conn) net.Conn{
		"spliced": func(c net.Conn) net.Conn { return c }, "copied": func(c net.Conn) net.Conn { return struct{ net.Conn }{c} },
	} {
		sender, src := pair(t)
		dst, receiver := pair(t)
		go func() { _, _ = sender.Write(want); sender.Close() }()
		got := make(chan []byte)
		go func() { data, _ := io.ReadAll(receiver); got <- data }()
		n, err := New(wrap(dst), src).Copy()
		if dst.Close(); err != nil || n != int64(len(want)) || !bytes.Equal(<-got, want) {
			t.Errorf("%s: %d of %d bytes, %v", name, n, len(want), err)
		}
	}
}

func TestBytesOfABrokenCopyReachNoOther(t *testing.T) {
	sender, src := pair(t)
	dst, _ := pair(t)
	_, _ = sender.Write([]byte("left in the pipe"))
	_ = dst.CloseWrite()
	if _, err := New(dst, src).Copy(); !errors.Is(err, syscall.EPIPE) {
		t.Fatalf("got %v, want EPIPE", err)
	}
	for range cap(spare) + 1 {
		sender, src = pair(t)
		dst, receiver := pair(t)
		_, _ = sender.Write([]byte("mine"))
		sender.Close()
		_, _ = New(dst, src).Copy()
		dst.Close()
		if got, _ := io.ReadAll(receiver); string(got) != "mine" {
			t.Fatalf("got %q", got)
		}
	}
}

func TestAResetAndADeadlineAreErrors(t *testing.T) {
	sender, src := pair(t)
	dst, _ := pair(t)
	_ = src.SetReadDeadline(time.Unix(1, 0))
	if _, err := New(dst, src).Copy(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want the deadline", err)
	}
	_, _ = src.SetReadDeadline(time.Time{}), sender.SetLinger(0)
	sender.Close()
	if _, err := New(dst, src).Copy(); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}

// The stream stays open, so only the lowering of the mark can deliver its last bytes.
func TestTheTailOfABulkTransferArrives(t *testing.T) {
	sender, src := pair(t)
	dst, receiver := pair(t)
	copier, done := New(dst, src), make(chan struct{})
	go func() { _, _ = copier.Copy(); close(done) }()
	_ = receiver.SetReadDeadline(time.Now().Add(time.Minute))
	for _, size := range []int{bytesPerWait * savedWaits, 1, 1, 1, 1, 1, 1, pipeSize + 1} {
		go func() { _, _ = sender.Write(make([]byte, size)) }()
		if n, err := io.CopyN(io.Discard, receiver, int64(size)); err != nil {
			t.Fatalf("got %d of %d bytes: %v", n, size, err)
		}
	}
	sender.Close()
	if <-done; copier.mark.timer == nil {
		t.Error("the mark was never raised")
	}
}
