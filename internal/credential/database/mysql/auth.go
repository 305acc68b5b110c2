package mysql

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
)

// A plugin is a way to prove that one knows a password.
type plugin string

const (
	nativePassword plugin = "mysql_native_password"
	cachingSHA2    plugin = "caching_sha2_password"
	sha256Password plugin = "sha256_password"
	clearPassword  plugin = "mysql_clear_password" // RDS's and Azure's tokens, PAM and LDAP use this.
)

// These are the one-byte messages of the SHA-256 plugins.
const (
	sha256WantKey   = 1
	cachingWantKey  = 2
	cachingAccepted = 3
	cachingWantFull = 4
)

// maxAuthRounds is the most packets that a server may send before it accepts or refuses a password.
const maxAuthRounds = 8

// challenges reports whether p answers a nonce with a hash.
func (p plugin) challenges() bool { return p == nativePassword || p == cachingSHA2 }

// proof returns the answer to a nonce, for a plugin that challenges.
func (p plugin) proof(nonce []byte, password string) []byte {
	if password == "" {
		return nil
	}
	newHash := sha256.New
	if p == nativePassword {
		newHash = sha1.New
	}
	sum := func(parts ...[]byte) []byte {
		h := newHash()
		h.Write(slices.Concat(parts...))
		return h.Sum(nil)
	}
	once := sum([]byte(password))
	mask := sum(sum(once), nonce)
	if p == nativePassword {
		mask = sum(nonce, sum(once))
	}
	subtle.XORBytes(once, once, mask)
	return once
}

// An authenticator answers a server's questions about the real password.
type authenticator struct {
	password string
	overTLS  bool
	plugin   plugin
	nonce    []byte
	wantsKey bool
	// disclosed is set once the server has had the password itself, and not only a proof.
	disclosed bool
}

// logIn sends r with a proof of the password, and returns the server's OK packet. The server's refusal is a sqlError.
func (a *authenticator) logIn(server *handshake, r response) ([]byte, error) {
	r.plugin, r.proof = a.plugin, a.plugin.proof(a.nonce, a.password)
	if err := server.write(r.payload()); err != nil {
		return nil, err
	}
	for range maxAuthRounds {
		question, err := server.read()
		if err != nil {
			return nil, err
		}
		if len(question) == 0 {
			return nil, errMalformed
		}
		var answer []byte
		switch question[0] {
		case kindOK:
			return question, nil
		case kindError:
			return nil, parseError(question)
		case kindEOF:
			answer, err = a.switchPlugin(question[1:])
		case kindMoreData:
			if !a.wantsKey && a.plugin == cachingSHA2 && slices.Equal(question[1:], []byte{cachingAccepted}) {
				continue
			}
			answer, err = a.moreData(question[1:])
		default:
			err = errMalformed
		}
		if err == nil {
			err = server.write(answer)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, protocolError("its log-in does not end")
}

func (a *authenticator) switchPlugin(request []byte) ([]byte, error) {
	f := fields{rest: request}
	a.plugin, a.nonce, a.wantsKey = plugin(f.text()), f.bytes(nonceSize), false
	switch {
	case a.disclosed:
		return nil, protocolError("it asks for a second way to log in")
	case a.plugin == clearPassword && a.overTLS:
		return a.whole(0), nil
	case a.plugin == clearPassword:
		return nil, protocolError("it asks for the password in clear text, and has no TLS")
	case !a.plugin.challenges() && a.plugin != sha256Password:
		return nil, protocolError(fmt.Sprintf("the account uses the plugin %.64q, which postern lacks; give it %s or %s", a.plugin, cachingSHA2, nativePassword))
	case f.short:
		return nil, errMalformed
	case a.plugin == sha256Password:
		return a.whole(sha256WantKey), nil
	}
	return a.plugin.proof(a.nonce, a.password), nil
}

func (a *authenticator) moreData(data []byte) ([]byte, error) {
	switch {
	case a.wantsKey:
		a.wantsKey = false
		return a.encrypt(data)
	case a.plugin == cachingSHA2 && slices.Equal(data, []byte{cachingWantFull}):
		return a.whole(cachingWantKey), nil
	}
	return nil, errMalformed
}

// whole returns the password itself if TLS protects it, and otherwise a request for the server's public key.
func (a *authenticator) whole(wantKey byte) []byte {
	if a.disclosed = true; a.overTLS || a.password == "" {
		return appendText(nil, a.password)
	}
	a.wantsKey = true
	return []byte{wantKey}
}

func (a *authenticator) encrypt(keyPEM []byte) ([]byte, error) {
	block, _ := pem.Decode(keyPEM)
	if block == nil {
		return nil, protocolError("it has neither TLS nor an RSA key to protect the password")
	}
	parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
	key, ok := parsed.(*rsa.PublicKey)
	if !ok || key.N.BitLen() > 16384 {
		return nil, protocolError("its RSA key can't be used")
	}
	masked := appendText(nil, a.password)
	for i := range masked {
		masked[i] ^= a.nonce[i%nonceSize]
	}
	encrypted, err := rsa.EncryptOAEP(sha1.New(), rand.Reader, key, masked, nil)
	if err != nil {
		return nil, protocolError("it has no TLS, and its RSA key is too small for the password")
	}
	return encrypted, nil
}
