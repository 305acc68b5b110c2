// Package keyring reads and writes the desktop's keyring through a driver, so
// that a program which embeds the proxy need not link D-Bus. As with
// database/sql, a program gets the driver by importing it: broker/secretservice.
package keyring

import (
	"errors"
	"time"

	"github.com/postern/postern/internal/util/environ"
)

// Timeout bounds each operation, including the time to connect.
const Timeout = 10 * time.Second

var (
	// ErrNone means that this session has no keyring, as opposed to one that fails.
	ErrNone = errors.New("there is no keyring here")
	// ErrNoItem means that the keyring is unlocked and lacks the item.
	ErrNoItem = errors.New("the keyring has no such item")

	errNoDriver = errors.New(`this program has no keyring support; build it with import _ "github.com/postern/postern/broker/secretservice"`)
)

// A Driver talks to the keyring of the session that the environment env describes.
type Driver interface {
	// Get returns the secret of a service and an account.
	Get(env []string, service, account string) ([]byte, error)
	// Add creates an item, and never replaces one.
	Add(env []string, service, account, label string, value []byte) error
}

// Default is the program's driver. Only the init function of a driver may set it.
var Default Driver = noDriver{}

// noDriver can't tell whether the session has a keyring, so it reports ErrNone only if
// the user has said so. Otherwise a new store would silently keep its key in a file.
type noDriver struct{}

func (noDriver) Get([]string, string, string) ([]byte, error) { return nil, errNoDriver }

func (noDriver) Add(env []string, _, _, _ string, _ []byte) error {
	if bus, _ := environ.Lookup(env, "DBUS_SESSION_BUS_ADDRESS"); bus == "none" {
		return ErrNone
	}
	return errNoDriver
}
