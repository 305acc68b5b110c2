package platform

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func TestLockKeepsOutLockersAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	first := must(OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600))(t)
	second := must(OpenFile(path, os.O_RDONLY, 0))(t)
	defer first.Close()
	defer second.Close()
	if err := Lock(first); err != nil {
		t.Fatal(err)
	}
	must(first.WriteString("line"))(t)
	if err := TryLock(second); !errors.Is(err, ErrLocked) || !IsLocked(second) {
		t.Errorf("a second lock got %v", err)
	}
	if text := must(os.ReadFile(path))(t); string(text) != "line" {
		t.Errorf("a reader got %q", text)
	}
	Unlock(first)
	if err := errors.Join(TryLock(second), Rename(path, path+".moved"), os.Remove(path+".moved")); err != nil {
		t.Errorf("once it is unlocked, and while it is open: %v", err)
	}
}

func TestStampFollowsTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy")
	if s, err := StampOf(path); s != (Stamp{}) || err == nil {
		t.Errorf("a missing file has %v, %v", s, err)
	}
	f := must(os.Create(path))(t)
	defer f.Close()
	before := must(StampOf(path))(t)
	must(f.WriteString("x"))(t)
	if after := must(StampOf(path))(t); after.Size != 1 || after.Inode != before.Inode || time.Since(time.Unix(0, after.Changed)).Abs() > time.Hour {
		t.Errorf("it went from %v to %v", before, after)
	}
	if !os.SameFile(must(os.Stat(PathOf(f)))(t), must(f.Stat())(t)) {
		t.Errorf("%s is not %s", PathOf(f), path)
	}
}

func TestPeerOfAUnixSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	l := must(ListenUnix(path, 0o600))(t)
	defer l.Close()
	defer must(net.Dial("unix", path))(t).Close()
	c := must(l.Accept())(t)
	defer c.Close()
	if peer, known := PeerOf(c); !known || peer != (Peer{os.Getpid(), os.Geteuid(), true}) {
		t.Errorf("got %v, %v", peer, known)
	}
}

func TestPollAndErrorsOfTCP(t *testing.T) {
	l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	defer l.Close()
	if _, err := net.Listen("tcp", l.Addr().String()); !errors.Is(err, EADDRINUSE) {
		t.Errorf("a second listener got %v", err)
	}
	client := must(net.Dial("tcp", l.Addr().String()))(t)
	defer client.Close()
	c := must(l.AcceptTCP())(t)
	defer c.Close()
	if _, known := PeerOf(c); known {
		t.Error("a TCP client has a peer")
	}
	readable := func() (holds bool) {
		_ = must(c.SyscallConn())(t).Control(func(fd uintptr) { holds = Poll(fd, Readable|Broken) })
		return holds
	}
	if readable() {
		t.Error("an idle socket is readable")
	}
	must(client.Write([]byte("ab")))(t)
	must(c.Read(make([]byte, 1)))(t)
	if !readable() {
		t.Error("a byte waits, and the socket is not readable")
	}
}
