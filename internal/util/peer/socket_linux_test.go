package peer

import (
	"errors"
	"net"
	"os"
	"testing"
)

func TestASocketHasAnOwnerUntilItIsClosed(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			l, err := net.Listen("tcp", address)
			if err != nil {
				t.Skip(err)
			}
			defer l.Close()
			client, err := net.Dial("tcp", l.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			c, err := l.Accept()
			if err != nil {
				t.Fatal(err)
			}
			defer c.Close()
			if uid, err := ownerOf(c); err != nil || int(uid) != os.Geteuid() {
				t.Errorf("the owner is %d, %v", uid, err)
			}
			if s, err := Of(c).searchProc(); err != nil || s.Inode == 0 || int(s.UID) != os.Geteuid() {
				t.Errorf("/proc has %+v, %v", s, err)
			}
			client.Close()
			if err := (Users{}).Check(c); !errors.Is(err, ErrClosed) {
				t.Errorf("a closed socket gives %v", err)
			}
		})
	}
}
