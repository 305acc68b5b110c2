package keystore

import (
	"crypto/md5"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

// An object is a row of NSS's table: PKCS #11 attributes and their values.
type object map[attribute][]byte

type attribute uint32

// These are the CKA_ constants of NSS's pkcs11t.h and pkcs11n.h.
const (
	class           attribute = 0x0
	token           attribute = 0x1
	private         attribute = 0x2
	label           attribute = 0x3
	value           attribute = 0x11
	certificateType attribute = 0x80
	issuer          attribute = 0x81
	serialNumber    attribute = 0x82
	subject         attribute = 0x101
	keyID           attribute = 0x102
	modifiable      attribute = 0x170
	serverAuth      attribute = 0xce536358
	clientAuth      attribute = 0xce536359
	codeSigning     attribute = 0xce53635a
	emailProtection attribute = 0xce53635b
	stepUpApproved  attribute = 0xce536360
	sha1Hash        attribute = 0xce5363b4
	md5Hash         attribute = 0xce5363b5
)

// columns are those that have values. NSS adds the others when it opens the database.
var columns = [...]attribute{
	class, token, private, label, value, certificateType, issuer, serialNumber, subject, keyID, modifiable,
	serverAuth, clientAuth, codeSigning, emailProtection, stepUpApproved, sha1Hash, md5Hash,
}

const (
	classCertificate = 0x1
	classTrust       = 0xce534353
	typeX509         = 0x0
	trustedDelegator = 0xce534352
	mustVerify       = 0xce534353
)

// NSS returns a cert9.db that trusts the DER certificates in roots as CAs for servers. It leaves out a
// malformed root, one of about 8 KiB or more, and all after the 400th.
func NSS(roots [][]byte) []byte {
	var rows [][][]byte
	for i, der := range roots[:min(len(roots), maxRows/2)] {
		for _, o := range objectsFor(der, fmt.Appendf(nil, "postern-%d", i)) {
			row := [][]byte{nil} // the id, which is the row's number
			for _, a := range columns {
				row = append(row, o[a])
			}
			rows = append(rows, row)
		}
	}
	names := []string{"id INTEGER PRIMARY KEY"}
	for _, a := range columns {
		names = append(names, fmt.Sprintf("a%x", uint32(a)))
	}
	return sqliteFile("nssPublic", strings.Join(names, ", "), rows)
}

// objectsFor returns what certutil -A -t C,, stores: the certificate, and the trust in it.
func objectsFor(der, name []byte) []object {
	var signed, serial, from, to cryptobyte.String
	certificate := cryptobyte.String(der)
	ok := certificate.ReadASN1(&certificate, asn1.SEQUENCE) && certificate.ReadASN1(&signed, asn1.SEQUENCE) &&
		signed.SkipOptionalASN1(asn1.Tag(0).Constructed().ContextSpecific()) && // the version
		signed.ReadASN1Element(&serial, asn1.INTEGER) &&
		signed.SkipASN1(asn1.SEQUENCE) && // the algorithm
		signed.ReadASN1Element(&from, asn1.SEQUENCE) &&
		signed.SkipASN1(asn1.SEQUENCE) && // the validity
		signed.ReadASN1Element(&to, asn1.SEQUENCE)
	if !ok {
		return nil
	}
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	yes, no := []byte{1}, []byte{0}
	sha, md := sha1.Sum(der), md5.Sum(der)
	return []object{{
		class: number(classCertificate), token: yes, private: no, modifiable: yes, label: name, issuer: from, serialNumber: serial,
		certificateType: number(typeX509), value: der, subject: to, keyID: sha[:],
	}, {
		class: number(classTrust), token: yes, private: no, modifiable: yes, label: name, issuer: from, serialNumber: serial,
		serverAuth: number(trustedDelegator), clientAuth: number(mustVerify), codeSigning: number(mustVerify),
		emailProtection: number(mustVerify), stepUpApproved: no, sha1Hash: sha[:], md5Hash: md[:],
	}}
}
