package postgres

import (
	"crypto"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/bidi"
	"golang.org/x/text/unicode/norm"

	"github.com/postern/postern/internal/credential/database"
)

const (
	scram         = "SCRAM-SHA-256"
	scramPlus     = "SCRAM-SHA-256-PLUS"
	bindingHeader = "p=tls-server-end-point,,"

	// clientSalt can be fixed, because no key that it salts is stored or secret.
	clientSalt = "postern-scram-01"
	// clientIterations is the least that every client accepts.
	clientIterations = 4096
	// maxIterations keeps a server from using up postern's time.
	maxIterations = 1_000_000
)

// saltedPassword returns the SaltedPassword of RFC 5802. Deriving it would be most of postern's work for a log-in.
func saltedPassword(keys *database.KeyCache, password string, salt []byte, iterations int) []byte {
	id := sha256.Sum256(fmt.Appendf(nil, "%s %d %x %s", scram, iterations, salt, password))
	if salted, ok := keys.Get(id); ok {
		return salted
	}
	salted, err := pbkdf2.Key(sha256.New, saslPrep(password), salt, iterations, sha256.Size)
	if err != nil {
		panic(err) // Only Go's mode for FIPS 140 alone refuses a salt, and then no log-in must succeed.
	}
	keys.Put(id, salted, time.Hour)
	return salted
}

// scramProofs returns the ClientProof and the ServerSignature.
func scramProofs(salted []byte, transcript string) (proof, signature []byte) {
	mac := func(key []byte, text string) []byte {
		h := hmac.New(sha256.New, key)
		h.Write([]byte(text))
		return h.Sum(nil)
	}
	clientKey := mac(salted, "Client Key")
	stored := sha256.Sum256(clientKey)
	proof = mac(stored[:], transcript)
	subtle.XORBytes(proof, proof, clientKey)
	return proof, mac(mac(salted, "Server Key"), transcript)
}

// saslPrep normalizes a password as RFC 4013 says. Like PostgreSQL, it leaves one with a forbidden character as it is.
func saslPrep(password string) string {
	mapped := strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Zs, r), r == '\u200b':
			return ' '
		case strings.ContainsRune("\u00ad\u034f\u1806\u180b\u180c\u180d\u200c\u200d\u2060\ufeff", r), r >= '\ufe00' && r <= '\ufe0f':
			return -1
		}
		return r
	}, password)
	// The RFC's tables date from Unicode 3.2, and forbid what they do not know, such as emoji and newer currencies.
	forbidden := func(r rune) bool {
		return unicode.In(r, unicode.C, unicode.Zl, unicode.Zp) || r == 0x340 || r == 0x341 || r >= 0x20b2 && r <= 0x20cf ||
			r >= 0x2ff0 && r <= 0x2fff || r == 0xfffc || r == utf8.RuneError || r >= 0x1f000 && r <= 0x1ffff
	}
	if mapped == "" || strings.ContainsFunc(mapped, forbidden) || mixesDirections(mapped) {
		return password
	}
	return norm.NFKC.String(mapped)
}

// mixesDirections reports whether text breaks the rule of RFC 3454 for right-to-left characters.
func mixesDirections(text string) bool {
	class := func(r rune) bidi.Class { p, _ := bidi.LookupRune(r); return p.Class() }
	rightToLeft := func(r rune) bool { return class(r) == bidi.R || class(r) == bidi.AL }
	all := []rune(text)
	return slices.ContainsFunc(all, rightToLeft) &&
		(!rightToLeft(all[0]) || !rightToLeft(all[len(all)-1]) || slices.ContainsFunc(all, func(r rune) bool { return class(r) == bidi.L }))
}

// channelBinding returns the tls-server-end-point data of RFC 5929, or "" if there is none for the certificate.
func channelBinding(c *x509.Certificate) string {
	if c == nil {
		return ""
	}
	hash := crypto.SHA256
	switch c.SignatureAlgorithm {
	case x509.SHA384WithRSA, x509.SHA384WithRSAPSS, x509.ECDSAWithSHA384:
		hash = crypto.SHA384
	case x509.SHA512WithRSA, x509.SHA512WithRSAPSS, x509.ECDSAWithSHA512:
		hash = crypto.SHA512
	case x509.PureEd25519, x509.UnknownSignatureAlgorithm:
		return ""
	default:
	}
	h := hash.New()
	h.Write(c.Raw)
	return string(h.Sum(nil))
}

// attribute returns the value of one attribute of a SCRAM message, or "".
func attribute(text, name string) string {
	for part := range strings.SplitSeq(text, ",") {
		if value, ok := strings.CutPrefix(part, name+"="); ok {
			return value
		}
	}
	return ""
}

func encode(data []byte) string { return base64.StdEncoding.EncodeToString(data) }

// decode returns nil for text that is not base64.
func decode(text string) []byte {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil
	}
	return data
}
