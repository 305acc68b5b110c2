package keystore

import (
	"fmt"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

// Object identifiers, as they are encoded.
const (
	oidData         = "\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01"             // 1.2.840.113549.1.7.1
	oidCertBag      = "\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03"     // 1.2.840.113549.1.12.10.1.3
	oidX509         = "\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"         // 1.2.840.113549.1.9.22.1
	oidFriendlyName = "\x2a\x86\x48\x86\xf7\x0d\x01\x09\x14"             // 1.2.840.113549.1.9.20
	oidTrusted      = "\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01" // 2.16.840.1.113894.746875.1.1
)

// readPKCS12 reads a store (RFC 7292) in which nothing is encrypted, which is
// what cacerts is from JDK 18 on.
func readPKCS12(s cryptobyte.String) (entries []entry, ok bool) {
	if !s.ReadASN1(&s, asn1.SEQUENCE) || !s.SkipASN1(asn1.INTEGER) {
		return nil, false
	}
	safes, ok := readData(&s)
	for ok && !safes.Empty() {
		var bags cryptobyte.String
		for bags, ok = readData(&safes); ok && !bags.Empty(); {
			var oid string
			var value, attributes cryptobyte.String
			if oid, value, attributes, ok = readTyped(&bags); oid != oidCertBag {
				continue
			}
			if e, trusted := readCertBag(value, attributes); trusted {
				if len(e.alias) == 0 {
					e.alias = fmt.Appendf(nil, "%d", len(entries))
				}
				entries = append(entries, e)
			}
		}
	}
	return entries, ok
}

// readTyped reads SEQUENCE { OBJECT IDENTIFIER, [0] value, rest… }, the shape of every layer.
func readTyped(s *cryptobyte.String) (oid string, value, rest cryptobyte.String, ok bool) {
	var id cryptobyte.String
	ok = s.ReadASN1(&rest, asn1.SEQUENCE) && rest.ReadASN1(&id, asn1.OBJECT_IDENTIFIER) &&
		rest.ReadASN1(&value, asn1.Tag(0).Constructed().ContextSpecific())
	return string(id), value, rest, ok
}

// readData returns the list in an unencrypted ContentInfo.
func readData(s *cryptobyte.String) (cryptobyte.String, bool) {
	oid, list, _, ok := readTyped(s)
	ok = ok && oid == oidData && list.ReadASN1(&list, asn1.OCTET_STRING) && list.ReadASN1(&list, asn1.SEQUENCE)
	return list, ok
}

// readCertBag reports whether Java trusts the certificate. One that only belongs to a key has no such mark.
func readCertBag(bag, attributes cryptobyte.String) (e entry, trusted bool) {
	oid, value, _, ok := readTyped(&bag)
	if !ok || oid != oidX509 || !value.ReadASN1Bytes(&e.der, asn1.OCTET_STRING) || !attributes.ReadASN1(&attributes, asn1.SET) {
		return e, false
	}
	const bmpString = asn1.Tag(30)
	var a, id cryptobyte.String
	for attributes.ReadASN1(&a, asn1.SEQUENCE) && a.ReadASN1(&id, asn1.OBJECT_IDENTIFIER) && a.ReadASN1(&a, asn1.SET) {
		trusted = trusted || string(id) == oidTrusted
		if string(id) == oidFriendlyName && a.ReadASN1(&a, bmpString) {
			e.alias = aliasOf(a)
		}
	}
	return e, trusted
}

// aliasOf turns UTF-16 into ASCII, with an escape for all else so that names stay distinct.
func aliasOf(name cryptobyte.String) []byte {
	const maxSize = 1 << 10
	alias := make([]byte, 0, len(name)/2)
	for c := uint16(0); len(alias) < maxSize && name.ReadUint16(&c); {
		if c >= ' ' && c <= '~' {
			alias = append(alias, byte(c))
		} else {
			alias = fmt.Appendf(alias, `\u%04x`, c)
		}
	}
	return alias
}
