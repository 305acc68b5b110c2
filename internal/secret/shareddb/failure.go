package shareddb

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgreSQL's error codes.
const (
	notAuthorized = "28000"
	badPassword   = "28P01"
	noDatabase    = "3D000"
	noSchema      = "3F000"
	noPrivilege   = "42501"
	noTable       = "42P01"
	readOnly      = "25006"
	diskFull      = "53100"
	tooManyUsers  = "53300"
	shuttingDown  = "57P01"
	startingUp    = "57P03"
)

// An Error is a failure to use the database. Its text quotes neither the URL nor the server.
type Error struct {
	// Lasting is true if retrying won't help, because somebody has to change a setting.
	Lasting bool
	what    string
}

func (e *Error) Error() string { return "the database " + e.what }

// reword replaces an error from pgx, which may quote parts of the URL and what the server sent.
func reword(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	} else if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal(e.Code)
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &Error{Lasting: true, what: "has a certificate that can't be verified; name its CA with sslrootcert in the URL"}
	} else if _, ok := errors.AsType[*net.DNSError](err); ok {
		return &Error{what: "has a host name that can't be looked up"}
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return &Error{what: "can't be reached: " + errno.Error()}
	} else if pgconn.Timeout(err) || errors.Is(err, context.DeadlineExceeded) {
		return &Error{what: "did not answer in time"}
	}
	return &Error{what: "broke off, or does not offer the TLS or log-in that the URL asks for"}
}

func refusal(code string) *Error {
	switch code {
	case notAuthorized, badPassword:
		return &Error{Lasting: true, what: "refused the log-in; check the URL's user and password, and pg_hba.conf"}
	case noDatabase:
		return &Error{Lasting: true, what: "that the URL names does not exist; create it"}
	case noPrivilege, noSchema:
		return &Error{Lasting: true, what: "does not let the URL's user create or use postern's tables; make that user its owner"}
	case readOnly:
		return &Error{what: "is read-only; the URL must lead to the primary"}
	case diskFull:
		return &Error{what: "has a full disk"}
	case tooManyUsers:
		return &Error{what: "has too many connections"}
	case shuttingDown, startingUp:
		return &Error{what: "is starting or stopping"}
	}
	if len(code) != len(noTable) || strings.Trim(code, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" {
		return &Error{what: "answered with an error"}
	}
	return &Error{what: "answered with the error " + code + "; its own log says more"}
}
