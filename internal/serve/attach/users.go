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

// A userFilter keeps other users of the loopback from using the server's credentials.
type userFilter struct {
	users peer.Users
	// isolated says that the network has only a loopback, as a container's own does.
	isolated bool
	told     sync.Map // has each refusal that was shown as a key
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
	return &userFilter{users: users, isolated: err == nil && waysOut(devices) == nil}, nil
}

// admits reports whether a connection may be served, and says why not once for each cause.
func (f *userFilter) admits(c net.Conn) bool {
	if _, isTCP := c.(*net.TCPConn); !isTCP {
		return true // a Unix socket has its file's mode
	}
	err := f.users.Check(c)
	// A client may write and exit before it is looked at. That is safe to serve where nobody else could have sent it.
	if err == nil || errors.Is(err, peer.ErrClosed) && f.isolated && f.ownsEveryProcess() {
		return true
	}
	if _, told := f.told.LoadOrStore(err.Error(), nil); !told {
		if stranger, ok := errors.AsType[peer.StrangerError](err); ok {
			err = fmt.Errorf("%w\n  to serve that user, give attach --allow-user %d", err, stranger.UID)
		}
		warn("refused a connection: %v", err)
	}
	return false
}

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
