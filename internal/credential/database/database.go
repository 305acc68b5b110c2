// Package database has what the protocols of databases share. The packages below it each implement LogIn for one
// protocol. They decide nothing and log nothing by themselves: the proxy does both, through a Session.
package database

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"net"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/ttlmap"
)

// A LogIn takes a client's log-in with a placeholder, and logs in to the server with the real password. It returns
// the two connections for the proxy to copy between. A protocol that must go on reading what passes returns wrappers,
// which must have CloseWrite. A wrapper also holds any bytes that were read ahead.
//
// If the log-in fails, LogIn passes the error to Session.Report, gives the client that text in the protocol's own
// error, and returns nil. The proxy sets the deadlines and closes the connections.
type LogIn func(ctx context.Context, s *Session) (client, server net.Conn)

// A Session is one connection of a client to a database's host and port.
type Session struct {
	// Client has sent nothing that has been consumed.
	Client net.Conn
	// ClientTLS is for a client that asks for TLS. It has the host's certificate, from postern's CA.
	ClientTLS *tls.Config
	// Keys outlives the session.
	Keys *KeyCache
	// Dial connects to the server through the address guard, with no TLS. It may be called before Authorize, for a
	// server that speaks first. A second call closes the first connection.
	Dial func() (net.Conn, error)
	// Authorize decides on a log-in. If it returns an account, the log-in is allowed and has been logged.
	Authorize func(Attempt) (*Account, error)
	// AuthorizeCancel is Authorize for a request to cancel a query, which has no user and no password.
	AuthorizeCancel func() (*Server, error)
	// Report logs an error, and returns one line that is safe to show the client. The text of an error is shown only
	// if it is a *Refusal or a *Failure. A wrapper may call Report after the log-in, from any goroutine.
	Report func(error) string
}

// A KeyCache keeps the keys that are slow to derive from a password, by a hash of all that went into each.
type KeyCache = ttlmap.Map[[sha256.Size]byte, []byte]

// An Attempt is what a client asks to log in as.
type Attempt struct {
	User string
	// Database is empty if the client names none, which is always allowed.
	Database string
	// Forbidden, if set, says why the log-in must be refused whatever the credential allows.
	Forbidden string
	// Routes are the client's options that choose among a hosting service's customers. The credential must have each.
	Routes []string
	// Proves reports whether the client has shown that its password is placeholder.
	Proves func(placeholder string) bool
}

// A Server says how the connection to the server must be protected.
type Server struct {
	// TLS must be used if the server offers it. It may be changed.
	TLS *tls.Config
	// MayBePlain is true if the log-in may go on with a server that has no TLS. Otherwise the error is ErrNoTLS.
	MayBePlain bool
}

// An Account is a credential that a client may use.
type Account struct {
	Server
	// Password is the real one. It is empty for a credential that has only a client certificate.
	Password secret.Value
	// Rejected tells the broker that the server has refused Password, so that it is fetched again for the next client.
	Rejected func()
	// MayUse returns a *Refusal if the credential does not list the database.
	MayUse func(database string) error
	// Databases is the credential's list at the time of the log-in. It is nil if any database may be used.
	Databases []string
	// Options is the credential's setting of that name, which only PostgreSQL has.
	Options string
}

// A Refusal says why postern does not let a client do something.
type Refusal struct {
	Reason  audit.Reason
	Message string
}

func (r *Refusal) Error() string { return r.Message }

// A Failure says why an allowed log-in did not succeed. Message must not quote a server that has been sent the
// password itself, because a server may repeat what it was sent.
type Failure struct {
	Reason  audit.Reason
	Message string
}

func (f *Failure) Error() string { return f.Message }

// ErrNoTLS is the error for a server that has no TLS, unless Server.MayBePlain is set.
var ErrNoTLS = &Failure{audit.Handshake, "it does not offer TLS, so the password was not sent; to send it anyway, set insecure = true in the credential"}
