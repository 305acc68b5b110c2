// Package mysql logs in to MySQL and MariaDB for a client that knows only a placeholder, and then keeps the client
// from becoming another user or a replica.
//
// No driver's package fits: go-sql-driver/mysql exports none of its protocol and has no server side, and
// go-mysql-org/go-mysql brings TiDB's SQL parser with it.
package mysql

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

// These are the server's own codes for what postern tells a client.
const (
	codeBadHandshake   = 1043
	codeDatabaseDenied = 1044
	codeAccessDenied   = 1045
	codeNoSuchDatabase = 1049
	codeNotPermitted   = 1227
)

// LogIn implements database.LogIn.
func LogIn(ctx context.Context, s *database.Session) (client, server net.Conn) {
	l := &login{session: s, client: handshake{Conn: s.Client}}
	// The server is heard first, because the client must get its version, capabilities and connection id.
	g, err := l.hearGreeting()
	if err != nil {
		e := clientError(s, err)
		e.state = ""
		_ = l.client.write(e.payload())
		return nil, nil
	}
	c, err := l.run(ctx, g)
	if err != nil {
		e := clientError(s, err)
		l.withdraw(g)
		_ = l.client.write(e.payload())
		return nil, nil
	}
	return database.NewFilter(l.client.Conn, c.commands), database.NewFilter(l.server.Conn, c.replies)
}

type login struct {
	session        *database.Session
	client, server handshake
}

func (l *login) run(ctx context.Context, g greeting) (*conversation, error) {
	r, nonce, err := l.greetClient(ctx, g)
	if err != nil {
		return nil, err
	}
	account, err := l.session.Authorize(database.Attempt{User: r.user, Database: r.database, Proves: func(placeholder string) bool {
		return subtle.ConstantTimeCompare(r.proof, r.plugin.proof(nonce, placeholder)) == 1
	}})
	if err != nil {
		return nil, err
	}
	ok, err := l.logInToServer(ctx, g, r, account)
	if err != nil {
		return nil, err
	}
	if r.plugin == cachingSHA2 {
		if err := l.client.write([]byte{kindMoreData, cachingAccepted}); err != nil {
			return nil, err
		}
	}
	return newConversation(l.session, account, l.client.Conn, r.capabilities), l.client.write(ok)
}

// withdraw answers a greeting that is still unanswered, as a user who doesn't exist. A server bans a host that leaves
// too many handshakes unfinished, so otherwise a client that kept trying a wrong password would lock the user out.
func (l *login) withdraw(g greeting) {
	if l.server.sequence == 1 {
		a := authenticator{plugin: g.plugin, nonce: g.nonce}
		agreed := g.capabilities & (capMySQL | capProtocol41 | capSecureConnection | capPlugins)
		_, _ = a.logIn(&l.server, response{capabilities: agreed, collation: g.collation, user: "refused-by-postern"})
	}
}

func (l *login) hearGreeting() (g greeting, err error) {
	if l.server.Conn, err = l.session.Dial(); err != nil {
		return g, err
	}
	payload, err := l.server.read()
	if err != nil {
		return g, err
	}
	if len(payload) > 0 && payload[0] == kindError {
		return g, parseError(payload)
	}
	if g, err = parseGreeting(payload); err == nil && !g.plugin.challenges() {
		g.plugin = nativePassword
	}
	return g, err
}

// greetClient returns the client's response, whose proof answers the nonce with a plugin that challenges.
func (l *login) greetClient(ctx context.Context, g greeting) (r response, nonce []byte, err error) {
	g.capabilities, g.nonce = g.capabilities&carried|capTLS, []byte(rand.Text()[:nonceSize])
	if err := l.client.write(g.payload()); err != nil {
		return r, nil, err
	}
	if r, err = l.hearResponse(g); err == nil && r.wantsTLS {
		secure := tls.Server(l.client.Conn, l.session.ClientTLS)
		if err := secure.HandshakeContext(ctx); err != nil {
			return r, nil, err
		}
		l.client.Conn = secure
		r, err = l.hearResponse(g)
	}
	if err != nil || r.plugin == g.plugin && len(r.proof) > 0 || !r.capabilities.has(capPlugins) {
		return r, g.nonce, err
	}
	// A client keeps its own plugin if it can, since MySQL 9's has no other built in.
	if !r.plugin.challenges() {
		r.plugin = g.plugin
	}
	if err = l.client.write(appendText(appendText([]byte{kindEOF}, string(r.plugin)), string(g.nonce))); err == nil {
		r.proof, err = l.client.read()
	}
	return r, g.nonce, err
}

func (l *login) hearResponse(g greeting) (r response, err error) {
	payload, err := l.client.read()
	if err == nil {
		r, err = parseResponse(payload, g.capabilities)
	}
	if bad, ok := errors.AsType[protocolError](err); ok {
		err = &database.Refusal{Reason: audit.Protocol, Message: bad.Error()}
	}
	return r, err
}

// logInToServer asks for the capabilities that the client has chosen, so that the two agree on what follows.
func (l *login) logInToServer(ctx context.Context, g greeting, r response, account *database.Account) (ok []byte, err error) {
	a := authenticator{password: account.Password.Reveal(), overTLS: g.capabilities.has(capTLS), plugin: g.plugin, nonce: g.nonce}
	r.capabilities = r.capabilities&^capTLS | g.capabilities&(capTLS|capPlugins|capSecureConnection)
	if a.overTLS {
		if err := l.server.write(r.payload()[:tlsRequestSize]); err != nil {
			return nil, err
		}
		secure := tls.Client(l.server.Conn, account.TLS)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		l.server.Conn = secure
	} else if !account.MayBePlain {
		return nil, database.ErrNoTLS
	}
	ok, err = a.logIn(&l.server, r)
	refused, isRefused := errors.AsType[sqlError](err)
	if !isRefused {
		return ok, err
	}
	// A server that has had the password itself is not quoted, since it could repeat it.
	switch {
	case refused.code == codeAccessDenied:
		account.Rejected()
		refused.message = "it does not accept the credential's user and password"
	case refused.code == codeDatabaseDenied || refused.code == codeNoSuchDatabase:
		refused.message = fmt.Sprintf("it has no database %.64q that this user may use", r.database)
	case a.disclosed:
		refused.message = "it has refused the log-in"
	}
	return nil, refused
}

// clientError reports err, and returns the error that the client gets for it.
func clientError(s *database.Session, err error) sqlError {
	e := sqlError{code: codeBadHandshake, state: "08S01"}
	if refused, ok := errors.AsType[*database.Refusal](err); ok {
		e = sqlError{code: codeNotPermitted, state: "42000"}
		if refused.Reason == audit.WrongDatabase {
			e.code = codeDatabaseDenied
		}
		if refused.Reason == audit.WrongUser || refused.Reason == audit.ForeignKey {
			e = sqlError{code: codeAccessDenied, state: "28000"}
		}
	} else if own, ok := errors.AsType[sqlError](err); ok {
		e, err = own, &database.Failure{Reason: audit.Handshake, Message: own.Error()}
	} else if bad, ok := errors.AsType[protocolError](err); ok {
		err = &database.Failure{Reason: audit.Handshake, Message: bad.Error()}
	}
	e.message = s.Report(err)
	return e
}
