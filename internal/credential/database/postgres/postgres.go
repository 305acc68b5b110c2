// Package postgres logs in to PostgreSQL for a client that has only a placeholder. It speaks the start of the
// protocol to each side, up to AuthenticationOk, and reads nothing after that.
//
// It reads each message to its exact length, so no byte that came before TLS can pass for one that came within it.
// It does not use pgx, which a program that embeds the proxy should not have to link.
package postgres

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

// LogIn is a database.LogIn.
func LogIn(_ context.Context, s *database.Session) (net.Conn, net.Conn) {
	c := &client{Conn: s.Client}
	server, err := logIn(s, c)
	if err != nil {
		_, _ = c.Write(errorResponse(sqlState(err), s.Report(err)))
	}
	if server == nil {
		return nil, nil
	}
	return c.Conn, server
}

// logIn returns no connection and no error for a request to cancel a query.
func logIn(s *database.Session, c *client) (net.Conn, error) {
	code, body, err := c.greet(s.ClientTLS)
	if err != nil {
		return nil, err
	} else if code == cancelRequest {
		return nil, cancel(s, body)
	}
	start, err := parseStartup(code, body)
	if err != nil {
		return nil, err
	}
	proof, err := c.challenge(start, s.Keys)
	if err != nil {
		return nil, err
	}
	account, err := s.Authorize(database.Attempt{User: start.user, Database: start.database, Proves: proof.check, Forbidden: start.forbidden, Routes: routes(start.options)})
	if err != nil {
		return nil, err
	}
	server, err := connect(s, &account.Server)
	if err != nil {
		return nil, err
	}
	if err := authenticate(server, start, account, s.Keys); err != nil {
		return nil, err
	}
	// If the client has gone, the copy finds that out.
	_, _ = c.Write(append(authentication(authSASLFinal, proof.signature), authentication(authOK, "")...))
	return server, nil
}

// cancel passes on a CancelRequest. The key in it is the server's own, which the client got after its log-in, so the
// request works through any replica of a gateway.
func cancel(s *database.Session, key []byte) error {
	if len(key) < minCancelKey || len(key) > maxCancelKey {
		return errNotPostgres
	}
	protection, err := s.AuthorizeCancel()
	if err != nil {
		return err
	}
	server, err := connect(s, protection)
	if err != nil {
		return err
	}
	if _, err := server.Write(packet(cancelRequest, key)); err != nil {
		return err
	}
	// A client takes the end of the connection to mean that the server has acted.
	_, _ = io.CopyN(io.Discard, server, 1)
	return nil
}

// sqlState returns the code by which a client's program tells one error from another.
func sqlState(err error) string {
	if e, ok := errors.AsType[serverError](err); ok {
		return e.state
	}
	switch refused, ok := errors.AsType[*database.Refusal](err); {
	case !ok:
		return connectionFailure
	case refused.Reason == audit.ForeignKey:
		return invalidPassword
	case refused.Reason == audit.InvalidInput:
		return protocolViolation
	}
	return invalidAuthorization
}
