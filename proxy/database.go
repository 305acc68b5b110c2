package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/credential/database"
	"github.com/postern/postern/internal/credential/database/mysql"
	"github.com/postern/postern/internal/credential/database/postgres"
	"github.com/postern/postern/internal/credential/database/redis"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// logInFor returns the code for a protocol.
func logInFor(protocol policy.DatabaseProtocol) database.LogIn {
	switch protocol {
	case policy.Postgres:
		return postgres.LogIn
	case policy.MySQL:
		return mysql.LogIn
	case policy.Redis:
		return redis.LogIn
	}
	return nil
}

// A login is a connection to a database, on which postern logs in for the client.
type login struct {
	*connection
	protocol policy.DatabaseProtocol
	upstream net.Conn // nil until the server has been dialled
	reported atomic.Bool

	mu         sync.Mutex
	attempt    database.Attempt
	credential *policy.Credential // nil until the log-in is allowed
	databases  []string           // those that the client has been allowed to use
}

// serve logs in for the client, and then carries its bytes.
func (l *login) serve() {
	c := l.connection
	if !c.confirm() {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, greetingTimeout)
	defer cancel()
	_ = c.client.SetDeadline(time.Now().Add(greetingTimeout))
	client, server := logInFor(l.protocol)(ctx, &database.Session{
		Client:          c.client,
		ClientTLS:       &tls.Config{SessionTicketsDisabled: true, GetCertificate: l.certificate},
		Keys:            &c.client.proxy.loginKeys,
		Dial:            l.dial,
		Authorize:       func(a database.Attempt) (*database.Account, error) { return l.authorize(ctx, a) },
		AuthorizeCancel: func() (*database.Server, error) { return l.authorizeCancel(ctx) },
		Report:          l.report,
	})
	if l.upstream != nil {
		defer l.upstream.Close()
	}
	if client == nil {
		if !l.reported.Load() {
			l.entry.finish(audit.Event{})
		}
		return
	}
	_ = c.client.SetDeadline(time.Time{})
	_ = l.upstream.SetDeadline(time.Time{})
	c.client.proxy.sheddable.remove(c.client)
	l.carry(client, server)
}

// carry copies both ways until both have ended.
func (l *login) carry(client, server net.Conn) {
	var pump netconn.Pump
	// A failure must reach the sockets, whatever the protocol has wrapped them in.
	copyTo := func(dst, src, dstSocket, srcSocket net.Conn) int64 {
		n, err := database.Copy(dst, src)
		if err != nil {
			dst, src = dstSocket, srcSocket
		}
		pump.Done(dst, src, err)
		return n
	}
	var received int64
	down := make(chan struct{})
	go func() {
		defer close(down)
		defer l.recoverCopy()
		received = copyTo(client, server, l.client.raw(), l.upstream)
	}()
	sent := copyTo(server, client, l.upstream, l.client.raw())
	(&tunnel{connection: l.connection, upstream: l.upstream, downDone: down}).awaitDown()
	pump.Close(l.upstream, l.client.raw())
	l.entry.finish(audit.Event{Address: l.upstream.RemoteAddr().String(), Sent: sent, Received: received})
}

func (l *login) recoverCopy() {
	if panicked := recover(); panicked != nil {
		l.client.proxy.logPanic(panicked, audit.Event{Kind: audit.Connect})
		l.client.reset()
		l.cancel()
	}
}

func (l *login) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if !l.client.admission.mayImpersonate(l.target.Host) {
		return nil, &database.Refusal{Reason: audit.Control, Message: "it is the gateway's own name, for which no certificate is minted"}
	}
	return l.client.proxy.issuer.Certificate(l.target.Host)
}

func (l *login) dial() (net.Conn, error) {
	if l.upstream != nil {
		l.upstream.Close()
	}
	conn, err := l.dialTunnel()
	if err != nil {
		return nil, err
	}
	l.upstream = conn
	// A server on the loopback is not verified, and may ask for the password in clear.
	if l.client.proxy.leadsIntoSandbox(conn) {
		return nil, errExposed
	}
	context.AfterFunc(l.ctx, func() { netconn.Reset(conn) })
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	return conn, nil
}

// logins returns the credentials that the current policy has for the connection.
func (l *login) logins() ([]*policy.Credential, error) {
	logins := l.decide().Logins
	if logins == nil || logins[0].Database.Protocol != l.protocol {
		return nil, &database.Refusal{Reason: audit.Expired, Message: "the policy has changed; connect again"}
	}
	return logins, nil
}

func (l *login) authorize(ctx context.Context, a database.Attempt) (*database.Account, error) {
	l.mu.Lock()
	l.attempt = a
	l.mu.Unlock()
	logins, err := l.logins()
	if err != nil {
		return nil, err
	}
	b := l.client.proxy.config.Broker
	c, refused := b.SelectLogin(broker.LoginAttempt{User: a.User, Database: a.Database, Forbidden: a.Forbidden, Routes: a.Routes, Proves: a.Proves}, logins)
	if refused != nil {
		return nil, loginRefusal{refused}
	}
	l.mu.Lock()
	l.credential, l.databases = c, []string{a.Database}
	l.mu.Unlock()
	if l.watch.recheckIfChanged(); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err := l.allow(c, ""); err != nil {
		return nil, err
	}
	server, err := l.server(ctx, c)
	if err != nil {
		return nil, err
	}
	password, rejected, err := b.LoginPassword(ctx, c)
	if err != nil {
		return nil, err
	}
	return &database.Account{
		Server: *server, Password: secret.NewValue(password), Rejected: rejected,
		MayUse: l.mayUse, Databases: c.Database.Databases, Options: c.Database.Options,
	}, nil
}

func (l *login) authorizeCancel(ctx context.Context) (*database.Server, error) {
	logins, err := l.logins()
	if err != nil {
		return nil, err
	}
	if err := l.allow(logins[0], "a request to cancel a query"); err != nil {
		return nil, err
	}
	return l.server(ctx, logins[0])
}

// allow logs that c allows the log-in.
func (l *login) allow(c *policy.Credential, message string) error {
	e := explain.Citing(l.event(), c.Rule)
	e.Decision, e.Reason, e.Message = audit.Allow, audit.ByRule, message
	if _, failed := l.client.proxy.logDecision(e, l.client); failed != nil {
		return &database.Failure{Reason: audit.Unrecorded, Message: failed.event.Message}
	}
	return nil
}

// server says how c's connection to the server is protected. Where no TLS is needed, a certificate is not checked
// either, since whoever could forge one could as well offer none. A credential that names a CA always has it checked.
func (l *login) server(ctx context.Context, c *policy.Credential) (*database.Server, error) {
	p, host := l.client.proxy, l.target.Host
	namesServer := c.TLS.Roots != "" || c.TLS.ServerName != ""
	mayBePlain := c.Insecure() || !namesServer && (host.IsLocalhost() || host.Addr().IsLoopback())
	base := p.dialer.Upstream.TLS()
	base.ServerName, base.InsecureSkipVerify = host.String(), mayBePlain && !namesServer
	config, err := p.config.Broker.TLSConfig(ctx, c, base)
	if err != nil {
		return nil, err
	}
	config.ClientSessionCache = nil // Databases seldom resume a session, and some fail if asked to.
	return &database.Server{TLS: config, MayBePlain: mayBePlain}, nil
}

// mayUse decides on a change of database by the current policy.
func (l *login) mayUse(name string) error {
	logins, err := l.logins()
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(logins, l.credential.Is)
	if i < 0 || !logins[i].Database.Allows(name) {
		return loginRefusal{broker.RefuseDatabase(l.credential, name)}
	}
	// With no list to bound them, the names are not kept. A reload that adds a list then ends the connection.
	if logins[i].Database.Databases == nil {
		name = anyDatabase
	}
	if !slices.Contains(l.databases, name) {
		l.databases = append(l.databases, name)
	}
	return nil
}

// anyDatabase is a name that no list of databases has.
const anyDatabase = "*"

// outdated returns why the connection must end now that the policy's decision on it is d, or "". l is nil for a
// connection that has no log-in.
func (l *login) outdated(d policy.Decision) string {
	switch {
	case l == nil && d.Logins != nil:
		return "the policy now has a credential for it; connect again"
	case l == nil:
		return ""
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.credential == nil || slices.ContainsFunc(d.Logins, func(c *policy.Credential) bool {
		return c.Is(l.credential) && c.Database.User == l.attempt.User && (c.Insecure() || !l.credential.Insecure()) &&
			!slices.ContainsFunc(l.databases, func(name string) bool { return !c.Database.Allows(name) })
	}) {
		return ""
	}
	return l.credential.Rule.ID() + " is no longer for this log-in"
}

// event returns an event about the log-in, with no decision yet.
func (l *login) event() audit.Event {
	const maxName = 128
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.newEvent()
	e.Kind, e.Of, e.Type = audit.Login, l.entry.event.Seq, string(l.protocol)
	e.User, e.Database = l.attempt.User[:min(len(l.attempt.User), maxName)], l.attempt.Database[:min(len(l.attempt.Database), maxName)]
	if l.credential != nil {
		e.Credential = l.credential.Name
	}
	return e
}

// A loginRefusal is the broker's refusal as a database.Refusal that cites a rule.
type loginRefusal struct{ *broker.Refusal }

func (r loginRefusal) Error() string { return r.Message }
func (r loginRefusal) Unwrap() error { return &database.Refusal{Reason: r.Reason, Message: r.Message} }

func (l *login) report(err error) string {
	l.reported.Store(true)
	if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		err = &database.Failure{Reason: audit.Certificate, Message: diagnose(e).event.Message + "; if the database has a CA of its own, name it in the credential's ca_files"}
	}
	var e audit.Event
	if refused, ok := errors.AsType[*database.Refusal](err); ok {
		e = l.event()
		e.Rule, e.Layer, e.Source = l.entry.event.Rule, l.entry.event.Layer, l.entry.event.Source
		if cited, ok := errors.AsType[loginRefusal](err); ok {
			e = explain.Citing(e, cited.Rule)
		}
		e = l.client.proxy.refuse(denied(e, refused.Reason, refused.Message), l.client).event
	} else if failed, ok := errors.AsType[*database.Failure](err); ok {
		e = l.entry.finish(audit.Event{Reason: failed.Reason, Message: failed.Message})
	} else {
		e = l.entry.failed(err).event
	}
	return "postern: " + explain.Line(&e)
}
