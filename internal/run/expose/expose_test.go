package expose

import (
	"io"
	"net"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/peer"
)

func TestConnectionsAreBoundedAndOutliveAnothersPanic(t *testing.T) {
	anyone, _ := peer.ParseUsers([]string{peer.Everyone}) // a pipe has no user
	s, err := Listen(nil, anyone, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	events := make(chan audit.Event, 10)
	record := func(e audit.Event) (uint64, error) { events <- e; return 1, nil } //nolint:unparam // relay needs this type
	connect := func(dial func(uint16) (net.Conn, error)) (client net.Conn, done chan struct{}) {
		client, accepted := net.Pipe()
		done = make(chan struct{})
		go func() { defer close(done); s.relay(accepted, 3000, dial, record) }()
		return client, done
	}
	echo := func(uint16) (net.Conn, error) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(far, far) }()
		return near, nil
	}
	for range maxConnections - 1 {
		s.open.Take(maxConnections)
	}

	_, done := connect(func(uint16) (net.Conn, error) { panic("a bug") })
	<-done
	if <-events; (<-events).Reason != audit.Panic {
		t.Error("the panic is not logged")
	}
	last, _ := connect(echo)
	defer last.Close()
	if e := <-events; e.Blocked() {
		t.Fatalf("at the limit: %+v", e)
	}
	extra, _ := connect(echo)
	if e := <-events; e.Reason != audit.TooMany {
		t.Fatalf("past the limit: %+v", e)
	}
	for conn, open := range map[net.Conn]bool{last: true, extra: false} {
		if _, err := conn.Write([]byte("x")); (err == nil) != open {
			t.Errorf("open is %v, and a write gives %v", open, err)
		}
	}
}
