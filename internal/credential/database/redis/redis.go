// Package redis logs in to Redis for a client that knows only a placeholder. It then reads each command, to keep the
// client from becoming another user or a replica, from other databases, and from the server's own passwords.
//
// No driver's package fits: go-redis and rueidis keep their protocol internal, and only read replies. redcon reads
// commands, but holds each one whole, with no limit.
package redis

import (
	"bufio"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

const (
	// defaultUser is the user of a client that names none.
	defaultUser = "default"
	// maxEarlyCommands is how many commands a client may send before it logs in.
	maxEarlyCommands = 64
	// tlsHandshake is the first byte of a TLS connection, which no command starts with.
	tlsHandshake = 0x16
	// handshakeTimeout is how long a server may take over the TLS handshake before it is taken to have no TLS.
	handshakeTimeout = 10 * time.Second
)

// LogIn implements database.LogIn.
func LogIn(ctx context.Context, s *database.Session) (client, server net.Conn) {
	c := &conversation{session: s, client: s.Client, fromClient: bufio.NewReader(s.Client)}
	if err := c.logIn(ctx); err != nil {
		code := "ERR"
		if refused, ok := errors.AsType[*database.Refusal](err); ok && (refused.Reason == audit.ForeignKey || refused.Reason == audit.WrongUser) {
			code = "WRONGPASS"
		}
		_, _ = io.WriteString(c.client, errorLine(code, s.Report(err)))
		return nil, nil
	}
	return &database.Filter{ReadAhead: database.ReadAhead{Conn: c.client, Reader: c.fromClient}, Run: c.commands},
		&database.Filter{ReadAhead: database.ReadAhead{Conn: c.server, Reader: c.fromServer}, Run: c.replies}
}

// A conversation is one connection of a client, with its connection to the server.
type conversation struct {
	session                *database.Session
	client, server         net.Conn
	fromClient, fromServer *bufio.Reader

	claim   claim // what the client has logged in with
	account *database.Account
	// showsAuth is set for a server before Redis 6, which shows the arguments of AUTH to MONITOR and in its slow log.
	// Its scripts can read that log, and before Redis 5 its settings too.
	showsAuth bool

	refusals refusals
}

// A claim is the user and password of an AUTH or HELLO command.
type claim struct{ user, password string }

// takeClaim removes the user and password from an AUTH or HELLO command that has been read whole. It reports whether
// the command had them.
func takeClaim(cmd *command) (found claim, ok bool) {
	switch n := len(cmd.args); {
	case cmd.word(0) == "auth" && n == 2:
		return claim{defaultUser, cmd.args[1]}, true
	case cmd.word(0) == "auth" && n == 3:
		return claim{cmd.args[1], cmd.args[2]}, true
	case cmd.word(0) != "hello" || n < 2:
		return found, false
	}
	// HELLO is built anew from the options that postern knows, so that it can hold no other AUTH.
	hello := slices.Clone(cmd.args[:2])
	for i := 2; i < len(cmd.args); i++ {
		if left := len(cmd.args) - i - 1; cmd.word(i) == "auth" && left >= 2 {
			found, ok, i = claim{cmd.args[i+1], cmd.args[i+2]}, true, i+2
		} else if cmd.word(i) == "setname" && left >= 1 {
			hello, i = append(hello, "SETNAME", cmd.args[i+1]), i+1
		} else {
			hello = append(hello, cmd.args[i]) // The server stops here, with its own syntax error.
			break
		}
	}
	cmd.args = hello
	return found, ok
}

func (c *conversation) logIn(ctx context.Context) error {
	if first, _ := c.fromClient.Peek(1); len(first) == 1 && first[0] == tlsHandshake {
		secure := tls.Server(database.ReadAhead{Conn: c.client, Reader: c.fromClient}, c.session.ClientTLS)
		if err := secure.HandshakeContext(ctx); err != nil {
			return err
		}
		c.client, c.fromClient = secure, bufio.NewReader(secure)
	}
	cmd, err := c.hearClaim()
	if err != nil {
		return err
	}
	c.account, err = c.session.Authorize(database.Attempt{User: c.claim.user, Proves: func(placeholder string) bool {
		return subtle.ConstantTimeCompare([]byte(c.claim.password), []byte(placeholder)) == 1
	}})
	if err != nil {
		return err
	}
	if err := c.connect(ctx); err != nil {
		return err
	}
	if err := c.authenticate(); err != nil {
		return err
	}
	if err := c.selectFirst(); err != nil {
		return err
	}
	if cmd.word(0) == "hello" {
		return c.send(cmd.args...)
	}
	_, err = io.WriteString(c.client, "+OK\r\n")
	return err
}

// hearClaim reads commands up to the first with a password. Clients send others first and expect NOAUTH, so those are
// logged as a refusal only if no password follows.
func (c *conversation) hearClaim() (*command, error) {
	const noPassword = "it gave no password; send the credential's placeholder with AUTH"
	cmd := &command{in: c.fromClient}
	for i := range maxEarlyCommands {
		err := cmd.next()
		if errors.Is(err, io.EOF) && i > 0 {
			break
		}
		if name := cmd.word(0); err == nil && (name == "auth" || name == "hello") {
			err = cmd.readAll()
		} else if err == nil {
			err = cmd.skip()
		}
		if err != nil {
			return nil, err
		}
		var ok bool
		if c.claim, ok = takeClaim(cmd); ok {
			return cmd, nil
		}
		if _, err := io.WriteString(c.client, errorLine("NOAUTH", "Authentication required. postern wants the credential's placeholder as the password.")); err != nil {
			break
		}
	}
	return nil, &database.Refusal{Reason: audit.ForeignKey, Message: noPassword}
}

// connect dials the server. Redis does not negotiate TLS, and a port without it never answers a handshake. So if plain
// text is allowed, a PING finds out which the port has.
func (c *conversation) connect(ctx context.Context) (err error) {
	if c.server, err = c.session.Dial(); err != nil {
		return err
	}
	if c.account.MayBePlain {
		c.fromServer = bufio.NewReader(c.server)
		if _, err := c.ask("PING"); err == nil {
			return nil
		}
		if c.server, err = c.session.Dial(); err != nil {
			return err
		}
	}
	secure := tls.Client(c.server, c.account.TLS)
	c.server, c.fromServer = secure, bufio.NewReader(secure)
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	err = secure.HandshakeContext(ctx)
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS || errors.Is(err, context.DeadlineExceeded) {
		return database.ErrNoTLS
	}
	return err
}

// authenticate names the user if the server knows of users. Its refusal is never quoted, since it can repeat the password.
func (c *conversation) authenticate() error {
	password := c.account.Password.Reveal()
	if password == "" {
		return nil // The credential has only a client certificate.
	}
	reply, err := c.ask("AUTH", c.claim.user, password)
	switch {
	case err != nil || reply[0] == '+':
		return err
	case strings.HasPrefix(reply, "-DENIED"):
		return &database.Failure{Reason: audit.Handshake, Message: "it is in protected mode"}
	case strings.HasPrefix(reply, "-ERR max number of clients"):
		return &database.Failure{Reason: audit.Handshake, Message: "it has too many clients"}
	case c.claim.user == defaultUser:
		c.showsAuth = true
		if reply, err = c.ask("AUTH", password); err == nil && reply[0] == '+' {
			return nil
		}
	}
	c.account.Rejected()
	return &database.Failure{Reason: audit.Handshake, Message: "it does not accept the credential's user and password"}
}

// selectFirst leaves database 0, where every connection starts, if the credential does not list it.
func (c *conversation) selectFirst() error {
	err := c.account.MayUse("0")
	if err == nil || c.account.Databases == nil {
		return err
	}
	first := c.account.Databases[0]
	if err := c.account.MayUse(first); err != nil {
		return err
	}
	reply, err := c.ask("SELECT", first)
	if err == nil && reply[0] != '+' {
		err = &database.Failure{Reason: audit.Handshake, Message: fmt.Sprintf("it has no database %s that this user may select", first)}
	}
	return err
}

func (c *conversation) send(args ...string) error {
	out := bufio.NewWriter(c.server)
	writeCommand(out, args...)
	return out.Flush()
}

// ask sends a command whose reply is a status or an error, and returns that line.
func (c *conversation) ask(args ...string) (string, error) {
	if err := c.send(args...); err != nil {
		return "", err
	}
	line, err := c.fromServer.ReadSlice('\n')
	if len(line) > 0 && line[0] != '+' && line[0] != '-' || errors.Is(err, bufio.ErrBufferFull) {
		err = &database.Failure{Reason: audit.Handshake, Message: "it does not speak Redis's protocol"}
	}
	return string(line), err
}
