package knownhosts

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	theirs "golang.org/x/crypto/ssh/knownhosts"
	"pgregory.net/rapid"
)

func madeUp(seed byte) ssh.Signer {
	s, _ := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize)))
	return s
}

func written(s ssh.Signer) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(s.PublicKey())))
}

func TestCheck(t *testing.T) {
	host, other, ca := madeUp(1), madeUp(2), madeUp(3)
	certified := func(by ssh.Signer, change func(*ssh.Certificate)) *ssh.Certificate {
		c := &ssh.Certificate{Key: host.PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"a.test"}, ValidBefore: ssh.CertTimeInfinity}
		if change != nil {
			change(c)
		}
		if err := c.SignCert(rand.Reader, by); err != nil {
			t.Fatal(err)
		}
		return c
	}
	forged := certified(other, nil)
	forged.SignatureKey = ca.PublicKey()
	nameless := certified(ca, nil)
	nameless.ValidPrincipals = nil // x/crypto signs none such
	const known, unknown, distrusted, trustsCA = "known", "unknown", "distrusted", "@cert-authority *.test CA\n"
	key := host.PublicKey()
	for _, c := range []struct {
		file string
		port uint16
		key  ssh.PublicKey
		want string
	}{
		{"a.test KEY", 22, key, known},
		{"# note\r\n\r\n  b.test,A.Test\tKEY a comment\r\n", 22, key, known},
		{"junk\na.test KEY", 22, key, known},
		{"a.test OTHER\nb.test KEY", 22, key, unknown},
		{"aa.test,a.test.b KEY", 22, key, unknown},
		{"?.t*t KEY", 22, key, known},
		{"*.test,!a.* KEY", 22, key, unknown},
		{theirs.HashHostname("a.test") + " KEY", 22, key, known},
		{theirs.HashHostname("b.test") + " KEY", 22, key, unknown},
		{theirs.HashHostname("[a.test]:2222") + " KEY", 2222, key, known},
		{"[a.test]:2222 KEY", 2222, key, known},
		{"[a.test]:2222 KEY", 22, key, unknown},
		{"[a.test]:2222 KEY", 2223, key, unknown},
		{"a.test KEY", 2222, key, known},
		{"a.test KEY\n[a.test]:2222 OTHER", 2222, key, unknown},
		{"a.test KEY\n@revoked * KEY", 22, key, distrusted},
		{"a.test KEY\n@revoked [a.test]:2222 KEY", 2222, key, distrusted},
		{"@cert-authority * KEY", 22, key, unknown},
		{"@other a.test KEY", 22, key, unknown},
		{trustsCA, 22, certified(ca, nil), known},
		{trustsCA, 2222, certified(ca, nil), known},
		{"a.test KEY", 22, certified(other, nil), known},
		{"a.test CA", 22, certified(ca, nil), unknown},
		{trustsCA, 22, certified(other, nil), unknown},
		{trustsCA, 22, forged, distrusted},
		{trustsCA, 22, certified(ca, func(c *ssh.Certificate) { c.ValidPrincipals = []string{"*.test"} }), known},
		{trustsCA, 22, certified(ca, func(c *ssh.Certificate) { c.ValidPrincipals = []string{"b.test"} }), unknown},
		{trustsCA, 22, nameless, unknown},
		{trustsCA, 22, certified(ca, func(c *ssh.Certificate) { c.CertType = ssh.UserCert }), unknown},
		{trustsCA, 22, certified(ca, func(c *ssh.Certificate) { c.ValidBefore = 1 }), distrusted},
		{trustsCA + "@revoked * CA", 22, certified(ca, nil), distrusted},
		{trustsCA + "@revoked * KEY", 22, certified(ca, nil), distrusted},
	} {
		list, _ := Parse(strings.NewReplacer(" KEY", " "+written(host), "\tKEY", "\t"+written(host), " OTHER", " "+written(other), " CA", " "+written(ca)).Replace(c.file))
		got := distrusted
		if err := list.Check(Host{"a.test", c.port}, c.key); err == nil {
			got = known
		} else if errors.Is(err, ErrUnknown) {
			got = unknown
		}
		if got != c.want {
			t.Errorf("with %q, a %s on port %d is %s, want %s", c.file, c.key.Type(), c.port, got, c.want)
		}
	}
}

func TestOnlyAHostsOwnEntriesAreWrittenOut(t *testing.T) {
	key := written(madeUp(1))
	list, bad := Parse("a.test,private.test " + key + " me@laptop\nssh-rsa\nprivate.test " + written(madeUp(2)))
	if got := list.For(Host{"a.test", 22}).String(); got != "a.test "+key+"\n" || !slices.Equal(bad, []int{2}) {
		t.Errorf("got %q, and the bad lines %v", got, bad)
	}
}

func TestPatternsMatchAsExpressionsDo(t *testing.T) {
	for seed := range 2000 {
		pattern, text := rapid.StringMatching(`[ab\[*?]{0,6}`).Example(seed), rapid.StringMatching(`[ab\[]{0,6}`).Example(seed/7)
		expression := "^" + strings.NewReplacer("*", ".*", "?", ".", "[", `\[`).Replace(pattern) + "$"
		if want := regexp.MustCompile(expression).MatchString(text); match(pattern, text) != want {
			t.Fatalf("%q against %q: want %t", pattern, text, want)
		}
	}
}

// FuzzParse wants the file that is carried in to judge a key as the one that it was made from.
func FuzzParse(f *testing.F) {
	key := madeUp(1)
	for _, start := range []string{"a.test", "@revoked *", "@cert-authority [*]:2?,!b", theirs.HashHostname("a.test")} {
		f.Add(start+" "+written(key)+"\n* "+written(madeUp(2)), uint16(22))
	}
	f.Fuzz(func(t *testing.T, text string, port uint16) {
		h := Host{"a.test", port}
		list, _ := Parse(text)
		carried, bad := Parse(list.For(h).String())
		if before, after := list.Check(h, key.PublicKey()), carried.Check(h, key.PublicKey()); bad != nil || (before == nil) != (after == nil) {
			t.Fatalf("got %v, then %v and the bad lines %v", before, after, bad)
		}
	})
}
