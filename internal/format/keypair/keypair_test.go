package keypair_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/format/keypair"
	"github.com/postern/postern/internal/test/testca"
)

func TestParse(t *testing.T) {
	ca := testca.New()
	good, other := ca.Client("me", time.Hour), ca.Client("you", time.Hour)
	for _, c := range []struct{ certificate, key, want string }{
		{good.Certificate, good.Key, "<nil>"},
		{good.Key + good.Certificate, good.Key + good.Certificate, "<nil>"},
		{"Bag Attributes\n" + good.Certificate + ca.Certificate, strings.ReplaceAll(good.Key, "\n", "\r\n"), "<nil>"},
		{good.Key, good.Certificate, "no certificate"},
		{good.Certificate, good.Certificate, "no private key"},
		{good.Certificate, other.Key, "does not belong"},
		{ca.Certificate + good.Certificate, good.Key, "must come first"},
		{good.Certificate, strings.ReplaceAll(good.Key, "PRIVATE", "ENCRYPTED PRIVATE"), "passphrase"},
		{good.Certificate, good.Key[:40] + good.Key[60:], "damaged"},
		{good.Certificate + strings.Repeat("\n", keypair.MaxSize), good.Key, "larger than 64 KiB"},
	} {
		if _, err := keypair.Parse(c.certificate, c.key); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	pair := testca.New().Client("me", time.Hour)
	f.Add(pair.Certificate, pair.Key)
	f.Fuzz(func(t *testing.T, certificate, key string) {
		if pair, err := keypair.Parse(certificate, key); err == nil && (pair.Leaf == nil || pair.PrivateKey == nil) {
			t.Error("an incomplete pair was accepted")
		}
	})
}
