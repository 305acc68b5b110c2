//go:build unix

package proxy

import (
	"crypto/tls"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnEndIsSeenThroughTheTLSOfACorporateProxy(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	file := os.NewFile(uintptr(fds[0]), "near")
	defer file.Close()
	near, err := net.FileConn(file)
	if err != nil {
		t.Fatal(err)
	}
	defer near.Close()
	c := &upstreamConn{Conn: tls.Client(near, nil)}
	before := c.Quiet()
	if unix.Close(fds[1]); !before || c.Quiet() {
		t.Errorf("quiet is %v before the end and %v after", before, c.Quiet())
	}
}
