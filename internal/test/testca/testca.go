// Package testca is a made-up certificate authority for tests of client certificates and private CAs.
package testca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// A Pair is a certificate and its private key, as PEM.
type Pair struct{ Certificate, Key string }

// TLS returns the pair as crypto/tls takes it.
func (p Pair) TLS() tls.Certificate {
	return must(tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key)))
}

// A CA signs certificates. Its Pair is its own.
type CA struct{ Pair }

// New returns a CA that nothing trusts yet.
func New() CA {
	return CA{sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA " + rand.Text()}, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)}
}

// Pool returns a pool with only the CA in it.
func (ca CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(ca.Certificate))
	return pool
}

// Server returns a server's certificate for names and addresses.
func (ca CA) Server(hosts ...string) Pair {
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, new(ca.TLS()))
}

// Client returns a client's certificate that expires after life, which may be negative.
func (ca CA) Client(name string, life time.Duration, groups ...string) Pair {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: groups}, NotAfter: time.Now().Add(life),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, new(ca.TLS()))
}

// sign makes a self-signed certificate if issuer is nil.
func sign(template *x509.Certificate, issuer *tls.Certificate) Pair {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if template.NotBefore = time.Now().Add(-24 * time.Hour); issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return Pair{
		encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey))),
		encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
