package platform

import (
	"os"

	"golang.org/x/sys/unix"
)

func peerOf(fd uintptr) (Peer, bool) {
	cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return Peer{}, false
	}
	return Peer{int(cred.Pid), int(cred.Uid), int(cred.Uid) == os.Geteuid()}, true
}
