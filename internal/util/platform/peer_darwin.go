package platform

import (
	"os"

	"golang.org/x/sys/unix"
)

func peerOf(fd uintptr) (Peer, bool) {
	cred, err := unix.GetsockoptXucred(int(fd), unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return Peer{}, false
	}
	pid, _ := unix.GetsockoptInt(int(fd), unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	return Peer{pid, int(cred.Uid), int(cred.Uid) == os.Geteuid()}, true
}
