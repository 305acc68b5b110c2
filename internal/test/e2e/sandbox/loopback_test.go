//go:build linux

package sandbox

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestProcessesInsideReachEachOther(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Inside(e2e.Python(`import multiprocessing, os, pty, socket
for family, address in [(socket.AF_INET, ("0.0.0.0", 80)), (socket.AF_INET, ("127.0.0.1", 3000)),
                        (socket.AF_UNIX, "/tmp/s"), (socket.AF_UNIX, "s"), (socket.AF_UNIX, "\0s")]:
    server = socket.socket(family); server.bind(address); server.listen()
    client = socket.socket(family); client.connect(address); client.send(b"x")
    assert server.accept()[0].recv(1) == b"x"
assert socket.gethostbyname(socket.gethostname()) == "127.0.0.1"
assert os.ttyname(pty.openpty()[1]) == "/dev/pts/0"
print(multiprocessing.Pool(2).map(abs, [-1, -2]))`)).Prints("[1, 2]").Omits("postern:")
		w.WantNoPackets()
	})
}
