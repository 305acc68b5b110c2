package netconn

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

// pair returns the two ends of a TCP connection.
func pair(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	l := listen(t)
	dialled, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	accepted, err := Accept(l, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dialled.Close(); accepted.Close() })
	near, _ = dialled.(*net.TCPConn)
	far, _ = accepted.(*net.TCPConn)
	return near, far
}

// pumped returns a client and a server with a Pump between them.
func pumped(t *testing.T) (client, server *net.TCPConn) {
	t.Helper()
	client, a := pair(t)
	b, server := pair(t)
	go func() {
		var p Pump
		var both sync.WaitGroup
		for dst, src := range map[net.Conn]net.Conn{a: b, b: a} {
			both.Go(func() {
				_, err := Copy(dst, src)
				p.Done(dst, src, err)
			})
		}
		both.Wait()
		p.Close(a, b)
	}()
	return client, server
}

func TestAHalfCloseLeavesTheOtherDirectionOpen(t *testing.T) {
	client, server := pumped(t)
	for _, turn := range [][2]*net.TCPConn{{client, server}, {server, client}} {
		_, _ = io.WriteString(turn[0], "hello")
		_ = turn[0].CloseWrite()
		if got, err := io.ReadAll(turn[1]); string(got) != "hello" || err != nil {
			t.Fatalf("got %q, %v", got, err)
		}
	}
}

func TestAResetArrivesAsAnError(t *testing.T) {
	client, server := pumped(t)
	Reset(server)
	if _, err := io.ReadAll(client); err == nil {
		t.Error("the client saw a clean end")
	}
}

// A failingListener returns each of its errors in turn.
type failingListener struct {
	net.Listener
	errs []error
}

func (l *failingListener) Accept() (net.Conn, error) {
	err := l.errs[0]
	l.errs = l.errs[1:]
	return nil, &net.OpError{Op: "accept", Err: err}
}

func TestAcceptRetriesOnlyWhatMayPass(t *testing.T) {
	for _, final := range []error{net.ErrClosed, os.ErrDeadlineExceeded, syscall.EINVAL, io.EOF} {
		warnings := 0
		_, err := Accept(&failingListener{errs: []error{syscall.EMFILE, final}}, func(error) { warnings++ })
		if !errors.Is(err, final) || warnings != 1 {
			t.Errorf("got %v after %d warnings, want %v after 1", err, warnings, final)
		}
	}
}

func TestPortsFollowWhatIsWanted(t *testing.T) {
	var opened []string
	open := func(name string) []net.Listener {
		if opened = append(opened, name); name == "taken" {
			return nil
		}
		return []net.Listener{listen(t)}
	}
	ports := Ports[string]{}
	ports.Update([]string{"kept", "dropped", "taken"}, open)
	dropped := ports["dropped"][0]
	ports.Update([]string{"kept", "taken", "new"}, open)
	if want := []string{"kept", "dropped", "taken", "taken", "new"}; !slices.Equal(opened, want) {
		t.Errorf("opened %q, want %q", opened, want)
	}
	if err := dropped.Close(); !errors.Is(err, net.ErrClosed) {
		t.Error("a port that is no longer wanted is still open")
	}
}
