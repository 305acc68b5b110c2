//go:build linux

package sockowner

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/postern/postern/internal/util/peer"
)

// mockProc has curl with a TCP socket on port 4096, and dig with an IPv6 UDP socket on the same port.
func mockProc(t *testing.T) string {
	proc := t.TempDir()
	row := func(inode string) []byte {
		return []byte("sl local_address\n0: 0100007F:1000 0100007F:0035 01 0:0 00:0 0 1000 0 " + inode + " 1\n")
	}
	if err := errors.Join(
		os.MkdirAll(proc+"/1/net", 0o700), os.MkdirAll(proc+"/7/fd", 0o700), os.MkdirAll(proc+"/8/fd", 0o700),
		os.WriteFile(proc+"/1/net/tcp", row("41"), 0o600), os.WriteFile(proc+"/1/net/udp6", row("42"), 0o600),
		os.WriteFile(proc+"/7/comm", []byte("curl\n"), 0o600), os.Symlink("socket:[41]", proc+"/7/fd/3"),
		os.WriteFile(proc+"/8/comm", []byte("dig\n"), 0o600), os.Symlink("socket:[42]", proc+"/8/fd/4"),
	); err != nil {
		t.Fatal(err)
	}
	return proc
}

func TestName(t *testing.T) {
	proc, f := mockProc(t), new(Finder)
	for i, c := range []struct {
		client net.Addr
		want   string
	}{
		{&net.TCPAddr{Port: 4096}, "curl"},
		{&net.TCPAddr{Port: 4096}, "curl"},
		{&net.UDPAddr{Port: 4096}, "dig"},
		{&net.TCPAddr{Port: 4097}, ""},
		{&net.UnixAddr{}, ""},
	} {
		if got := f.Name(proc, peer.Addr{Addr: c.client}); got != c.want {
			t.Errorf("look-up %d: got %q, want %q", i, got, c.want)
		}
	}
	f.repaid = time.Now().Add(time.Hour)
	if got := f.Name(proc, peer.Addr{Addr: &net.TCPAddr{Port: 4096}}); got != "" {
		t.Errorf("over its budget it still found %q", got)
	}
}
