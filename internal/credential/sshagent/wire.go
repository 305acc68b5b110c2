package sshagent

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/postern/postern/internal/format/knownhosts"
)

// x/crypto's agent server is not used, because it accepts messages of 16 MiB, parses the private keys that a client
// adds, and writes its errors to the standard logger.

const (
	msgFailure   = 5
	msgSuccess   = 6
	msgList      = 11
	msgKeys      = 12
	msgSign      = 13
	msgSignature = 14
	msgExtension = 27

	msgUserAuth = 50 // RFC 4252

	bindExtension = "session-bind@openssh.com"
	hostBound     = "publickey-hostbound-v00@openssh.com"
	certSuffix    = "-cert-v01@openssh.com"

	maxMessage = 64 << 10
	// A session id is one hash, from SHA-1 to SHA-512. Everything else that a server signs is longer, so it can't pass
	// for one.
	minSessionID, maxSessionID = 20, 64
)

var errSize = errors.New("a message to the agent is empty, or larger than 64 KiB")

func readMessage(r io.Reader) ([]byte, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size == 0 || size > maxMessage {
		return nil, errSize
	}
	message := make([]byte, size)
	_, err := io.ReadFull(r, message)
	return message, err
}

func writeMessage(w io.Writer, message []byte) error {
	_, err := w.Write(appendString(nil, message))
	return err
}

func appendString(to, s []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(s))), s...)
}

// A session is an SSH key exchange whose server's signature has been verified.
type session struct {
	id       []byte
	hostKey  ssh.PublicKey
	hostBlob []byte
	proof    []byte // the session-bind request, to forward to the user's own agent
}

type bindRequest struct {
	HostKey, Session, Signature []byte
	Forwarding                  bool
}

func cutBind(request []byte) (body []byte, ok bool) {
	return bytes.CutPrefix(request, appendString([]byte{msgExtension}, []byte(bindExtension)))
}

func parseBind(body []byte) (*session, error) {
	var (
		b         bindRequest
		signature ssh.Signature
	)
	if ssh.Unmarshal(body, &b) != nil || ssh.Unmarshal(b.Signature, &signature) != nil || len(b.Session) < minSessionID || len(b.Session) > maxSessionID {
		return nil, errors.New("the client's session binding is malformed")
	}
	key, err := ssh.ParsePublicKey(b.HostKey)
	switch {
	case b.Forwarding:
		return nil, errors.New("the agent was forwarded to a server; use ssh -J in place of -A")
	case err != nil:
		return nil, errors.New("the server's host key is of an unknown type")
	case isWeak(signature.Format):
		return nil, errors.New("the server signs with SHA-1")
	case key.Verify(b.Session, &signature) != nil:
		return nil, errors.New("the server's signature in the session binding is wrong")
	}
	return &session{b.Session, key, b.HostKey, body}, nil
}

func isWeak(algorithm string) bool { return algorithm == ssh.KeyAlgoRSA || algorithm == "ssh-dss" }

type signRequest struct {
	Key   []byte `sshtype:"13"`
	Data  []byte
	Flags uint32
}

// userAuth is what a client signs to log in: RFC 4252 section 7, and OpenSSH's PROTOCOL section 3.1.
type userAuth struct {
	Session               []byte
	Type                  byte
	User, Service, Method string
	Signed                byte
	Algorithm             string
	Key                   []byte
	Rest                  []byte `ssh:"rest"` // for hostBound, the server's key
}

// A login is a validated request to sign a userAuth.
type login struct {
	userAuth
	data   []byte
	signer ssh.PublicKey
	flags  agent.SignatureFlags
	// format is the signature's algorithm.
	format string
}

var errNoLogin = errors.New("the agent signs only logins, and no commit, file or other data")

func parseLogin(request []byte) (*login, error) {
	var r signRequest
	l := new(login)
	if ssh.Unmarshal(request, &r) != nil || ssh.Unmarshal(r.Data, &l.userAuth) != nil {
		return nil, errNoLogin
	}
	plain := l.Method == "publickey" && len(l.Rest) == 0
	key, err := ssh.ParsePublicKey(l.Key)
	if err != nil || l.Type != msgUserAuth || l.Service != "ssh-connection" || l.Signed != 1 || !plain && l.Method != hostBound {
		return nil, errNoLogin
	}
	// To log in with a certificate, ssh asks the certificate's plain key to sign if the agent lists that too.
	if l.signer = key; !bytes.Equal(r.Key, l.Key) {
		l.signer = knownhosts.Plain(key)
	}
	if !bytes.Equal(r.Key, l.signer.Marshal()) {
		return nil, errNoLogin
	}
	l.data, l.format = r.Data, knownhosts.Plain(key).Type()
	algorithm := key.Type()
	if l.format == ssh.KeyAlgoRSA {
		switch l.flags = agent.SignatureFlags(r.Flags); l.flags {
		case agent.SignatureFlagRsaSha256:
			l.format = ssh.KeyAlgoRSASHA256
		case agent.SignatureFlagRsaSha512:
			l.format = ssh.KeyAlgoRSASHA512
		default:
		}
		if algorithm = l.format; strings.HasSuffix(key.Type(), certSuffix) {
			algorithm += certSuffix
		}
	}
	if isWeak(l.format) {
		return nil, errors.New("the agent does not sign with SHA-1")
	} else if l.Algorithm != algorithm {
		return nil, errors.New("the login names another algorithm than its signature would have")
	}
	return l, nil
}

// within reports whether the login is for that session and its server.
func (l *login) within(s *session) bool {
	return bytes.Equal(l.Session, s.id) && (l.Method != hostBound || bytes.Equal(l.Rest, appendString(nil, s.hostBlob)))
}
