package ca

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/postern/postern/policy"
)

const (
	leafLifetime = 30 * day
	maxLeaves    = 1024
)

// An Issuer signs and caches the certificates that the proxy presents for
// inspected hosts. Their keys exist only in memory. It is safe for concurrent use.
type Issuer struct {
	root *tls.Certificate
	now  func() time.Time

	mu     sync.Mutex
	leaves map[policy.Host]*tls.Certificate
}

// NewIssuer returns an Issuer that signs with root, or with a new Ephemeral root if that is nil.
func NewIssuer(root *tls.Certificate) (_ *Issuer, err error) {
	if root == nil {
		if root, err = Ephemeral(); err != nil {
			return nil, err
		}
	}
	if _, signs := root.PrivateKey.(crypto.Signer); !signs || root.Leaf == nil || !root.Leaf.IsCA {
		return nil, errors.New("the authority needs the certificate of a CA, and its key")
	}
	return &Issuer{root: root, now: time.Now, leaves: map[policy.Host]*tls.Certificate{}}, nil
}

// PEM returns the root certificate, which clients must trust.
func (i *Issuer) PEM() []byte { return PEM(i.root.Leaf.Raw) }

// Certificate returns a server certificate for h that is valid for at least another day.
func (i *Issuer) Certificate(h policy.Host) (*tls.Certificate, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	// NotBefore matters too, because the clock may have been set back.
	now := i.now()
	if c := i.leaves[h]; c != nil && c.Leaf.NotAfter.Sub(now) > day && now.After(c.Leaf.NotBefore) {
		return c, nil
	}
	template := serverTemplate("", h)
	if h.IsLocalhost() {
		template.DNSNames, template.IPAddresses = []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	leaf, err := sign(template, now.Add(-backdating), now.Add(leafLifetime), i.root)
	if err != nil {
		return nil, err
	}
	if len(i.leaves) == maxLeaves {
		clear(i.leaves)
	}
	i.leaves[h] = leaf
	return leaf, nil
}

// serverTemplate describes a certificate for hosts that is valid only for a TLS server.
func serverTemplate(commonName string, hosts ...policy.Host) *x509.Certificate {
	template := &x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"postern"}, CommonName: commonName},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, h := range hosts {
		if h.Addr().IsValid() {
			template.IPAddresses = append(template.IPAddresses, h.Addr().AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, h.String())
		}
	}
	return template
}
