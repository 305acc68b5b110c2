// Package sessionbus connects to the desktop's D-Bus.
package sessionbus

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/godbus/dbus/v5"

	"github.com/postern/postern/internal/util/environ"
)

// busSockets returns where env says the session bus is. The library's own
// search is not used: it reads this process's environment, and may launch a bus.
func busSockets(env []string) []string {
	addresses, _ := environ.Lookup(env, "DBUS_SESSION_BUS_ADDRESS")
	if dir, _ := environ.Lookup(env, "XDG_RUNTIME_DIR"); addresses == "" && filepath.IsAbs(dir) {
		return []string{filepath.Join(dir, "bus")}
	}
	var sockets []string
	for address := range strings.SplitSeq(addresses, ";") {
		keys, isUnix := strings.CutPrefix(address, "unix:")
		for pair := range strings.SplitSeq(keys, ",") {
			key, escaped, _ := strings.Cut(pair, "=")
			switch value, err := dbus.UnescapeBusAddressValue(escaped); {
			case !isUnix || err != nil:
			case key == "path" && filepath.IsAbs(value):
				sockets = append(sockets, value)
			case key == "abstract":
				sockets = append(sockets, "@"+value)
			}
		}
	}
	return sockets
}

// ErrNone is returned if there is no desktop session.
var ErrNone = errors.New("no session bus was found")

// Connect returns a connection that closes when ctx ends.
func Connect(ctx context.Context, env []string) (*dbus.Conn, error) {
	for _, path := range busSockets(env) {
		socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
			continue // left over from a session that has ended
		case errors.Is(err, fs.ErrPermission):
			continue // another user's, as after su
		case err != nil:
			return nil, err
		}
		conn, err := dbus.NewConn(socket, dbus.WithContext(ctx))
		if err != nil {
			socket.Close()
			return nil, err
		}
		if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err != nil {
			return nil, err
		}
		return conn, conn.Hello()
	}
	return nil, ErrNone
}
