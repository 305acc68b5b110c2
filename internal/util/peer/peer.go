// Package peer identifies the user at the other end of a local connection, and keeps other users off a
// loopback port.
package peer

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"

	"github.com/postern/postern/internal/util/platform"
)

// An Addr is a client's address, with whatever else is known of its socket.
type Addr struct {
	net.Addr
	To  net.Addr // To is the address that a TCP client connected to.
	PID int      // PID is the process id of a Unix socket's client, in this process's PID namespace.
}

// Of describes the client of an accepted connection.
func Of(c net.Conn) Addr {
	client, _ := platform.PeerOf(c)
	return Addr{Addr: c.RemoteAddr(), To: c.LocalAddr(), PID: client.PID}
}

// Everyone is the name that admits every user.
const Everyone = "all"

// ErrClosed says that the client has closed its socket, and so the kernel no longer knows whose it was.
var ErrClosed = errors.New("the client closed its socket before its user could be told")

// An OtherUserError is returned for a connection from a user who is not allowed.
type OtherUserError struct{ UID uint32 }

func (e OtherUserError) Error() string { return fmt.Sprintf("it comes from another user, %d", e.UID) }

// Users is the set of users who may connect to a loopback port. It always includes root and this process's
// own user.
type Users struct {
	everyone bool
	uids     []uint32
}

// ParseUsers reads user names, uids and Everyone.
func ParseUsers(names []string) (Users, error) {
	var users Users
	for _, name := range names {
		if name == Everyone {
			users.everyone = true
		} else if uid, ok := UID(name); ok {
			users.uids = append(users.uids, uid)
		} else {
			return Users{}, fmt.Errorf("/etc/passwd has no user %q; give the uid instead, or %s", name, Everyone)
		}
	}
	return users, nil
}

// UID returns the uid for a user name or a number.
func UID(name string) (uint32, bool) {
	if _, err := strconv.Atoi(name); err != nil {
		if u, err := user.Lookup(name); err == nil {
			name = u.Uid
		}
	}
	uid, err := strconv.ParseUint(name, 10, 32)
	return uint32(uid), err == nil
}

// Has reports whether uid is one of the users.
func (u Users) Has(uid uint32) bool {
	return u.everyone || uid == 0 || int(uid) == os.Geteuid() || slices.Contains(u.uids, uid)
}

// Check returns nil if an accepted TCP connection comes from one of the users.
func (u Users) Check(c net.Conn) error {
	if u.everyone {
		return nil
	}
	uid, err := ownerOf(c)
	if err == nil && !u.Has(uid) {
		return OtherUserError{uid}
	}
	return err
}

// OwnUserOnly returns a listener that drops other users' connections. Where
// KnowsUsers is false it drops none, so the server needs a secret of its own too.
func OwnUserOnly(l net.Listener) net.Listener {
	if !KnowsUsers {
		return l
	}
	return ownListener{l}
}

type ownListener struct{ net.Listener }

func (l ownListener) Accept() (net.Conn, error) {
	for {
		c, err := l.Listener.Accept()
		if err != nil || (Users{}).Check(c) == nil {
			return c, err
		}
		c.Close()
	}
}
