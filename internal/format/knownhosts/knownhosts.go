// Package knownhosts reads OpenSSH's known_hosts format, as sshd(8) describes it.
//
// x/crypto's reader takes only files, gives up at a line that ssh would pass
// over, and can't list a host's entries.
package knownhosts

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

const (
	authority = "@cert-authority"
	revoked   = "@revoked"
)

// A Host is a name or address in lower case, and a port.
type Host struct {
	Name string
	Port uint16
}

// String returns the host as known_hosts writes it.
func (h Host) String() string {
	if h.Port == 22 {
		return h.Name
	}
	return fmt.Sprintf("[%s]:%d", h.Name, h.Port)
}

// An Entry is one line.
type Entry struct {
	marker, hosts string
	key           ssh.PublicKey
}

// A List is the lines of one or more files.
type List []Entry

// Parse returns the entries of a file, and the numbers of the lines that should be entries and are not.
func Parse(text string) (list List, bad []int) {
	number := 0
	for line := range strings.Lines(text) {
		number++
		words := strings.Fields(line)
		if len(words) == 0 || words[0][0] == '#' {
			continue
		}
		var e Entry
		if words[0] == authority || words[0] == revoked {
			e.marker, words = words[0], words[1:]
		}
		if len(words) > 0 && words[0][0] != '@' {
			e.hosts, e.key = words[0], ParseKey(strings.Join(words[1:], " "))
		}
		if e.key == nil {
			bad = append(bad, number)
		} else {
			list = append(list, e)
		}
	}
	return list, bad
}

// ParseKey reads "TYPE BASE64 COMMENT", as in a .pub file. It returns nil for anything else.
func ParseKey(text string) ssh.PublicKey {
	words := strings.Fields(text)
	if len(words) < 2 {
		return nil
	}
	blob, err := base64.StdEncoding.DecodeString(words[1])
	if err != nil {
		return nil
	}
	key, err := ssh.ParsePublicKey(blob)
	if err != nil || key.Type() != words[0] {
		return nil
	}
	return key
}

// Fingerprint returns a key's fingerprint as ssh-keygen -l shows it. For a certificate, it returns the
// fingerprint of the certified key.
func Fingerprint(key ssh.PublicKey) string { return ssh.FingerprintSHA256(Plain(key)) }

// Plain returns the key that a certificate is for, or else the key itself.
func Plain(key ssh.PublicKey) ssh.PublicKey {
	if cert, ok := key.(*ssh.Certificate); ok {
		return cert.Key
	}
	return key
}

func (e Entry) names(h Host) bool {
	if hashed, ok := strings.CutPrefix(e.hosts, "|1|"); ok {
		salt64, sum64, _ := strings.Cut(hashed, "|")
		salt, err := base64.StdEncoding.DecodeString(salt64)
		mac := hmac.New(sha1.New, salt)
		mac.Write([]byte(h.String()))
		return err == nil && base64.StdEncoding.EncodeToString(mac.Sum(nil)) == sum64
	}
	found := false
	for pattern := range strings.SplitSeq(strings.ToLower(e.hosts), ",") {
		if pattern, negated := strings.CutPrefix(pattern, "!"); match(pattern, h.String()) {
			if negated {
				return false
			}
			found = true
		}
	}
	return found
}

var escapeClasses = strings.NewReplacer(`\`, `\\`, "[", `\[`)

// match matches a host, which has no slash, against a pattern with the wildcards * and ?. Brackets are literal.
func match(pattern, host string) bool {
	ok, _ := path.Match(escapeClasses.Replace(pattern), host)
	return ok
}

// For returns the entries that apply to h, each naming h alone. As in ssh, a host
// on another port that has no key of its own has those of its bare name.
func (l List) For(h Host) List {
	var own List
	add := func(as Host) {
		for _, e := range l {
			if e.names(as) {
				own = append(own, Entry{e.marker, h.String(), e.key})
			}
		}
	}
	if add(h); h.Port != 22 && !own.Vouches() {
		add(Host{h.Name, 22})
	}
	return own
}

// Vouches reports whether the list has an entry that is not a revocation.
func (l List) Vouches() bool {
	return slices.ContainsFunc(l, func(e Entry) bool { return e.marker != revoked })
}

// String returns the list as a file, without comments.
func (l List) String() string {
	var b strings.Builder
	for _, e := range l {
		if e.marker != "" {
			b.WriteString(e.marker + " ")
		}
		b.WriteString(e.hosts + " " + string(ssh.MarshalAuthorizedKey(e.key)))
	}
	return b.String()
}

// ErrUnknown is returned for a key that none of the host's entries mentions.
var ErrUnknown = errors.New("the key is not known")

// Check returns nil if key is one of h's, or a certificate for h from one of its authorities.
func (l List) Check(h Host, key ssh.PublicKey) error {
	own := l.For(h)
	has := func(marker string, key ssh.PublicKey) bool {
		blob := Plain(key).Marshal()
		return slices.ContainsFunc(own, func(e Entry) bool {
			// A revoked certificate takes its key with it.
			if marker == revoked {
				e.key = Plain(e.key)
			}
			return e.marker == marker && bytes.Equal(e.key.Marshal(), blob)
		})
	}
	cert, certified := key.(*ssh.Certificate)
	switch {
	case has(revoked, key):
		return errors.New("its host key is revoked")
	case certified && has(revoked, cert.SignatureKey):
		return errors.New("the authority that signed its host key is revoked")
	case has("", key):
		return nil
	case !certified || cert.CertType != ssh.HostCert || !has(authority, cert.SignatureKey):
		return ErrUnknown
	}
	// A certificate that names nobody would pass for every host.
	i := slices.IndexFunc(cert.ValidPrincipals, func(principal string) bool { return match(principal, h.Name) })
	if i < 0 {
		return ErrUnknown
	}
	if cert.Signature.Format == ssh.KeyAlgoRSA {
		return errors.New("its host certificate is signed with SHA-1")
	}
	if err := new(ssh.CertChecker).CheckCert(cert.ValidPrincipals[i], cert); err != nil {
		return fmt.Errorf("its host certificate is not valid: %s", strings.TrimPrefix(err.Error(), "ssh: "))
	}
	return nil
}

// Summary names the keys by their fingerprints.
func (l List) Summary() string {
	var words []string
	for _, e := range l {
		words = append(words, strings.TrimSpace(e.marker+" "+Fingerprint(e.key)))
	}
	return strings.Join(words, ", ")
}
