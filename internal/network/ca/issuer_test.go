package ca

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/postern/postern/policy"
)

func TestCertificatesStayValidThroughALongRun(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	now := start
	a, err := NewIssuer(nil)
	if err != nil {
		t.Fatal(err)
	}
	a.now = func() time.Time { return now }
	host, err := policy.ParseHost("docs.test")
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.PEM())
	verify := func(leaf *x509.Certificate, at time.Time) error {
		_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "docs.test", CurrentTime: at})
		return err
	}
	var leaves []*x509.Certificate
	check := func() {
		c, err := a.Certificate(host)
		if err != nil {
			t.Fatal(err)
		}
		if err := verify(c.Leaf, now); err != nil {
			t.Fatalf("after %v: %v", now.Sub(start), err)
		}
		if len(leaves) == 0 || leaves[len(leaves)-1] != c.Leaf {
			leaves = append(leaves, c.Leaf)
		}
	}
	for ; now.Before(start.AddDate(1, 0, 0)); now = now.Add(11 * time.Hour) {
		check()
	}
	if len(leaves) != 13 {
		t.Errorf("a year took %d certificates, want one every 29 days", len(leaves))
	}
	if verify(leaves[0], now) == nil {
		t.Error("control: the first certificate is still valid after a year")
	}

	for _, now = range []time.Time{start.AddDate(9, 0, 0), start, start.AddDate(0, 0, -2), time.Unix(60, 0), start} {
		check()
	}
}
