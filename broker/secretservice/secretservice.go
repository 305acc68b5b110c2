// Package secretservice gives the broker and the proxy access to the desktop's
// keyring: GNOME Keyring, KWallet or KeePassXC. It is separate because it links
// D-Bus. Import it for its side effect:
//
//	import _ "github.com/postern/postern/broker/secretservice"
//
// Without it, reading a keyring() source or a secret store whose key is in the
// keyring fails with an error that names this import. So does creating a store,
// unless DBUS_SESSION_BUS_ADDRESS=none in the configured environment asks for a key file.
//
// It never opens a dialog, since the sandbox decides when a secret is needed and could open one at will.
package secretservice

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/godbus/dbus/v5"

	"github.com/postern/postern/internal/secret/keyring"
	"github.com/postern/postern/internal/util/sessionbus"
)

const (
	busName = "org.freedesktop.secrets"
	api     = "org.freedesktop.Secret."
	root    = dbus.ObjectPath("/org/freedesktop/secrets")
	nothing = dbus.ObjectPath("/")
)

var errLocked = errors.New("the keyring is locked; unlock it and try again")

func init() { keyring.Default = driver{} }

type driver struct{}

// wireSecret is the Secret structure of the Secret Service API.
type wireSecret struct {
	Session           dbus.ObjectPath
	Parameters, Value []byte
	ContentType       string
}

type session struct {
	conn *dbus.Conn
	path dbus.ObjectPath
}

func (s session) call(object dbus.ObjectPath, method string, args ...any) *dbus.Call {
	return s.conn.Object(busName, object).Call(api+method, 0, args...)
}

func (driver) Get(env []string, service, account string) ([]byte, error) {
	var secret wireSecret
	err := withSession(env, func(s session) error {
		item, err := s.find(service, account)
		if err != nil {
			return err
		}
		return s.call(item, "Item.GetSecret", s.path).Store(&secret)
	})
	return secret.Value, err
}

func (s session) find(service, account string) (dbus.ObjectPath, error) {
	// Python's keyring, gh and Rust's keyring use the attribute "username", and keytar uses "account".
	for _, attribute := range []string{"username", "account"} {
		var open, locked []dbus.ObjectPath
		err := s.call(root, "Service.SearchItems", map[string]string{"service": service, attribute: account}).Store(&open, &locked)
		switch {
		case err != nil:
			return "", err
		case len(open) > 0:
			return open[0], nil
		case len(locked) > 0:
			return "", errLocked
		}
	}
	// Some services find nothing in a collection that is locked.
	if _, err := s.defaultCollection(); errors.Is(err, errLocked) {
		return "", err
	}
	return "", keyring.ErrNoItem
}

func (driver) Add(env []string, service, account, label string, value []byte) error {
	return withSession(env, func(s session) error {
		collection, err := s.defaultCollection()
		if err != nil {
			return err
		}
		properties := map[string]dbus.Variant{
			api + "Item.Label":      dbus.MakeVariant(label),
			api + "Item.Attributes": dbus.MakeVariant(map[string]string{"service": service, "username": account}),
		}
		var item, prompt dbus.ObjectPath
		err = s.call(collection, "Collection.CreateItem", properties, wireSecret{s.path, nil, value, "text/plain"}, false).Store(&item, &prompt)
		if err == nil && item == nothing {
			return errors.New("the keyring wants a dialog answered, and postern opens none")
		}
		return err
	})
}

func (s session) defaultCollection() (dbus.ObjectPath, error) {
	var collection dbus.ObjectPath
	if err := s.call(root, "Service.ReadAlias", "default").Store(&collection); err != nil {
		return "", err
	}
	// The "session" collection does not count, because it is erased when the user logs out.
	if collection == nothing || collection == root+"/collection/session" {
		return "", fmt.Errorf("%w: it has no default collection", keyring.ErrNone)
	}
	var locked bool
	err := s.conn.Object(busName, collection).StoreProperty(api+"Collection.Locked", &locked)
	if err == nil && locked {
		err = errLocked
	}
	return collection, err
}

// withSession calls do in a new Secret Service session, and rewords its error for the user.
func withSession(env []string, do func(session) error) error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf(`%w that postern can read; use store("NAME"), or command() with a program that prints the item`, keyring.ErrNone)
	}
	ctx, cancel := context.WithTimeout(context.Background(), keyring.Timeout)
	defer cancel()
	conn, err := sessionbus.Connect(ctx, env)
	s := session{conn: conn}
	if err == nil {
		// Encrypting would gain nothing: whoever can eavesdrop on the user's bus can also ask for the secret.
		err = s.call(root, "Service.OpenSession", "plain", dbus.MakeVariant("")).Store(new(dbus.Variant), &s.path)
	}
	if err == nil {
		err = do(s)
	}
	refusal, refused := errors.AsType[dbus.Error](err)
	switch {
	case err == nil, errors.Is(err, keyring.ErrNone), errors.Is(err, keyring.ErrNoItem), errors.Is(err, errLocked):
		return err
	case errors.Is(err, sessionbus.ErrNone):
		return fmt.Errorf("%w: %w; use postern from your desktop session", keyring.ErrNone, err)
	case ctx.Err() != nil:
		return fmt.Errorf("the keyring did not answer within %v; restart it and try again", keyring.Timeout)
	case !refused:
		return fmt.Errorf("the keyring can't be used: %w", err)
	case refusal.Name == "org.freedesktop.DBus.Error.ServiceUnknown" && s.path == "":
		return fmt.Errorf("%w: no Secret Service is on the session bus; start yours", keyring.ErrNone)
	case refusal.Name == api+"Error.IsLocked":
		return errLocked
	}
	return fmt.Errorf("the keyring failed with %s", refusal.Name) // the error's text might quote the secret
}
