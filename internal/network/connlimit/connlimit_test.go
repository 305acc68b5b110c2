package connlimit

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

func TestAQuotaHandsOutExactlyItsSlots(t *testing.T) {
	var q Quota
	var taken atomic.Int64
	var all sync.WaitGroup
	for range 100 {
		all.Go(func() {
			if q.Take(7) {
				taken.Add(1)
			}
		})
	}
	all.Wait()
	if q.Give(); taken.Load() != 7 || !q.Take(7) || q.Take(7) {
		t.Errorf("%d slots were taken, or Give did not free exactly one", taken.Load())
	}
}

func TestLacking(t *testing.T) {
	for err, want := range map[error]bool{
		&net.OpError{Op: "dial", Err: os.NewSyscallError("socket", syscall.EMFILE)}: true,
		syscall.ENFILE: true, syscall.ECONNREFUSED: false, errors.New("too many open files"): false, nil: false,
	} {
		if Lacking(err) != want {
			t.Errorf("Lacking(%v) is %v", err, !want)
		}
	}
}

func TestReservedDescriptorsAreNotUsedForTraffic(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	conn, err := Dialer().Dial("tcp", l.Addr().String())
	if err != nil || !AllowsConn(conn) {
		t.Fatalf("with descriptors to spare: %v", err)
	}
	defer conn.Close()

	defer func(original func() uintptr) { ceiling = original }(ceiling)
	ceiling = func() uintptr { return 0 }
	if _, err := Dialer().Dial("tcp", l.Addr().String()); !Lacking(err) || AllowsConn(conn) {
		t.Errorf("with none to spare: %v", err)
	}
}
