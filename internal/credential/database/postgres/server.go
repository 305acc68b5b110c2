package postgres

import (
	"crypto/hmac"
	"crypto/md5" //nolint:gosec // Older servers ask for it.
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

var (
	errBadServer = &database.Failure{Reason: audit.Broken, Message: "it does not answer as PostgreSQL does"}
	errImpostor  = &database.Failure{Reason: audit.Handshake, Message: "it did not prove that it knows the password"}
)

// connect dials the server, and starts TLS if the server has it.
func connect(s *database.Session, protection *database.Server) (net.Conn, error) {
	conn, err := s.Dial()
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(packet(sslRequest, nil)); err != nil {
		return nil, err
	}
	switch answer, err := readByte(conn); {
	case err != nil:
		return nil, err
	case answer == 'S':
		protection.TLS.NextProtos = []string{alpn}
		secure := tls.Client(conn, protection.TLS)
		return secure, secure.Handshake()
	case answer != 'N':
		return nil, errBadServer
	case !protection.MayBePlain:
		return nil, database.ErrNoTLS
	}
	return conn, nil
}

// A server is the side on which postern acts as the client.
type server struct {
	net.Conn
	account *database.Account
	keys    *database.KeyCache
	told    bool // told is true once the server has had the password, or something made from it.
}

// authenticate logs in, up to and including the server's AuthenticationOk.
func authenticate(conn net.Conn, start *startup, account *database.Account, keys *database.KeyCache) error {
	s, password := &server{Conn: conn, account: account, keys: keys}, account.Password.Reveal()
	code, data, err := s.exchange(start.encode(account.Options))
	switch {
	case err != nil, code == authOK:
		return err
	case password == "" || strings.Contains(password, "\x00"):
		return &database.Failure{Reason: audit.NoSecret, Message: "the server asks for a password, and the credential has none that can be sent"}
	case code == authSASL:
		code, err = s.scram(strings.Split(data, "\x00"), password)
	case code == authMD5:
		hex := func(text string) string { return fmt.Sprintf("%x", md5.Sum([]byte(text))) } //nolint:gosec // The protocol says so.
		code, _, err = s.tell(terminated("md5" + hex(hex(password+start.user)+data)))
	case code == authCleartext:
		code, _, err = s.tell(terminated(password))
	default:
		return errUnknownMethod
	}
	if err == nil && code != authOK {
		return errBadServer
	}
	return err
}

var errUnknownMethod = &database.Failure{Reason: audit.Handshake, Message: "it asks for a log-in that is not by password, such as Kerberos or OAuth"}

// scram returns the code of the message that follows the exchange.
func (s *server) scram(offered []string, password string) (uint32, error) {
	mechanism, header, binding := scram, "n,,", ""
	if secure, ok := s.Conn.(*tls.Conn); ok {
		binding = channelBinding(secure.ConnectionState().PeerCertificates[0])
	}
	switch {
	case binding != "" && slices.Contains(offered, scramPlus):
		mechanism, header = scramPlus, bindingHeader
	case !slices.Contains(offered, scram):
		return 0, errUnknownMethod
	case binding != "":
		header, binding = "y,,", "" // A server whose offer was cut short on the way refuses this.
	}
	nonce := rand.Text()
	first := "n=,r=" + nonce
	code, reply, err := s.exchange(message(typePassword, terminated(mechanism)+number(len(header+first))+header+first))
	if err != nil {
		return 0, err
	}
	salt := decode(attribute(reply, "s"))
	iterations, err := strconv.Atoi(attribute(reply, "i"))
	if code != authSASLContinue || !strings.HasPrefix(attribute(reply, "r"), nonce) || len(salt) == 0 || err != nil || iterations < 1 {
		return 0, errBadServer
	} else if iterations > maxIterations {
		return 0, &database.Failure{Reason: audit.Handshake, Message: fmt.Sprintf("it asks for more than %d iterations of SCRAM", maxIterations)}
	}
	final := "c=" + encode([]byte(header+binding)) + ",r=" + attribute(reply, "r")
	proof, signature := scramProofs(saltedPassword(s.keys, password, salt, iterations), first+","+reply+","+final)
	if code, reply, err = s.tell(final + ",p=" + encode(proof)); err != nil {
		return 0, err
	} else if code != authSASLFinal || !hmac.Equal(decode(attribute(reply, "v")), signature) {
		return 0, errImpostor
	}
	code, _, err = s.next()
	return code, err
}

// tell is exchange for a message that is made from the password.
func (s *server) tell(body string) (code uint32, data string, err error) {
	s.told = true
	return s.exchange(message(typePassword, body))
}

func (s *server) exchange(request []byte) (code uint32, data string, err error) {
	if _, err := s.Write(request); err != nil {
		return 0, "", err
	}
	return s.next()
}

// next returns the server's next Authentication message. It drops notices, which could repeat the password.
func (s *server) next() (code uint32, data string, err error) {
	const maxNotices = 16
	for range maxNotices {
		kind, body, err := readMessage(s)
		code, rest, ok := cutCode(body)
		switch {
		case errors.Is(err, errLength):
			return 0, "", errBadServer
		case err != nil:
			return 0, "", err
		case kind == typeError:
			return 0, "", s.refusal(string(body))
		case kind == typeAuthentication && ok:
			return code, string(rest), nil
		case kind != typeNotice:
			return 0, "", errBadServer
		}
	}
	return 0, "", errBadServer
}

// A serverError is a Failure with the SQLSTATE that the server gave.
type serverError struct {
	*database.Failure
	state string
}

func (e serverError) Unwrap() error { return e.Failure }

// refusal describes an ErrorResponse. It quotes the server only if that can't have learnt the password from postern.
func (s *server) refusal(body string) error {
	state, text := connectionFailure, ""
	for field := range strings.SplitSeq(body, "\x00") {
		if value, ok := strings.CutPrefix(field, "C"); ok && len(value) == 5 && strings.Trim(value, "0123456789ABFHLPVXZD") == "" {
			state = value
		} else if value, ok := strings.CutPrefix(field, "M"); ok {
			text = value
		}
	}
	failure := &database.Failure{Reason: audit.Handshake, Message: fmt.Sprintf("it refused the log-in: %.300s", text)}
	if s.told {
		s.account.Rejected()
		failure.Message = "it refused the log-in with SQLSTATE " + state + "; check the credential's user and secret, and the server's log"
	}
	if state == invalidPassword {
		failure.Message = "it refused the credential's password; check the user and the secret, outside the sandbox"
	}
	return serverError{failure, state}
}
