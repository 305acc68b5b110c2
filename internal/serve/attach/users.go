package attach

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/internal/util/peer"
)

// downloaders are the accounts that apt and pacman switch to for their downloads when root runs them.
var downloaders = []string{"_apt", "alpm"}

// A userFilter keeps other users on this machine from using the server's credentials through attach's ports.
type userFilter struct {
	users peer.Users
	// isolated says that the network has only a loopback, as a container's own does.
	isolated bool
	warned   sync.Map // the set of refusals that have been printed
}

func newUserFilter(names []string) (*userFilter, error) {
	if !peer.KnowsUsers && !slices.Contains(names, peer.Everyone) {
		return nil, fmt.Errorf("this system does not tell which user connects to a port; to let every user here use the credentials, give --allow-user %s", peer.Everyone)
	}
	for _, name := range downloaders {
		if os.Geteuid() != 0 {
			break
		} else if _, exists := peer.UID(name); exists {
			names = append(slices.Clip(names), name)
		}
	}
	users, err := peer.ParseUsers(names)
	if err != nil {
		return nil, fmt.Errorf("--allow-user: %w", err)
	}
	devices, err := net.Interfaces()
	return &userFilter{users: users, isolated: err == nil && networkDevices(devices) == nil}, nil
}

// allows reports whether a connection may be served. It prints each distinct refusal once.
func (f *userFilter) allows(c net.Conn) bool {
	if _, isTCP := c.(*net.TCPConn); !isTCP {
		return true // a Unix socket is protected by its file mode
	}
	err := f.users.Check(c)
	// A client may write and exit before its user is looked up. Serving it is safe if no other user could have sent it.
	if err == nil || errors.Is(err, peer.ErrClosed) && f.isolated && f.ownsEveryProcess() {
		return true
	}
	if _, warned := f.warned.LoadOrStore(err.Error(), nil); !warned {
		if other, ok := errors.AsType[peer.OtherUserError](err); ok {
			err = fmt.Errorf("%w\n  to serve that user, give attach --allow-user %d", err, other.UID)
		}
		warn("refused a connection: %v", err)
	}
	return false
}

// ownsEveryProcess reports whether every visible process belongs to an allowed user.
func (f *userFilter) ownsEveryProcess() bool {
	paths, _ := filepath.Glob("/proc/[0-9]*/status")
	return paths != nil && !slices.ContainsFunc(paths, func(path string) bool {
		status, err := os.ReadFile(path)
		if err != nil {
			return os.IsPermission(err) // otherwise the process has ended
		}
		_, rest, _ := strings.Cut(string(status), "\nUid:")
		var uid uint32
		_, err = fmt.Sscan(rest, &uid)
		return err != nil || !f.users.Has(uid)
	})
}
