package policy

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/postern/postern/policy/internal/hclfile"
)

// certificateKind is the kind of a credential that has a client certificate and no other secret.
const certificateKind = "certificate"

// TLS is how postern shakes hands with a credential's hosts. The zero TLS is how it does with every other host.
type TLS struct {
	// Certificate, if set, gives the client certificate and its chain as PEM. Key gives the private key, and is
	// nil if Certificate has that too.
	Certificate, Key *SecretSource
	// Roots, if set, holds as PEM the only CAs that are trusted for the hosts.
	Roots string
	// ServerName, if set, replaces the host's name in the handshake, and the server's certificate must be for it.
	ServerName string
}

// IsCertificateOnly reports whether c presents a client certificate and adds nothing to a request.
func (c *Credential) IsCertificateOnly() bool { return c.kind == certificateKind }

// Vouches reports whether c's CAs and server name also apply to a request to its hosts that gets no credential.
func (c *Credential) Vouches() bool {
	return (c.TLS.Roots != "" || c.TLS.ServerName != "") && c.Rule.inForce()
}

// readTLS reads a credential's client certificate and CAs, and adds them to c.sends. Call it after the credential's
// other secrets have been read.
func (f *fileLoader) readTLS(c *Credential, b *hclfile.Block) {
	certificate, key := b.Get("certificate"), b.Get("key")
	if _, isSource := certificate.Call(); isSource {
		c.TLS.Certificate = f.readOptionalSource(c, certificate)
	} else if item := certificate.Item(); strings.Contains(item.Text, "-----BEGIN") {
		certificate.Fail(`certificate says where the certificate is kept, as in file("~/certs/client.pem")`)
	} else if item.Text != "" {
		path, _ := f.resolve(item, f.dir())
		c.TLS.Certificate = &SecretSource{File: path}
		c.Sources = append(c.Sources, *c.TLS.Certificate)
	}
	if c.TLS.Key = f.readOptionalSource(c, key); key.Present() && !certificate.Present() {
		key.Fail(`key is the private key of a client certificate; add certificate = file("PATH"), or for an API key write secret`)
	}
	if c.TLS.Certificate != nil {
		if c.sends != "" {
			c.sends += " and "
		}
		if c.sends += "the client certificate " + c.TLS.Certificate.String(); c.TLS.Key != nil {
			c.sends += " (signing with " + c.TLS.Key.String() + ")"
		}
	}

	files, inline := b.Get("ca_files").List(), b.Get("ca_pem")
	for _, item := range files {
		c.TLS.Roots += f.readRoots(item)
	}
	c.Rule.describe("trusting only the CAs in", files)
	if text := inline.Text(); text != "" {
		roots := CertificatesIn([]byte(text))
		if c.TLS.Roots += roots; roots == "" {
			inline.Fail("ca_pem holds no certificate; write it as PEM between <<-PEM and PEM")
		}
		c.Rule.summary += fmt.Sprintf("; trusting only the CAs in ca_pem (%.4x)", sha256.Sum256([]byte(roots)))
	}
	if name := b.Get("tls_server_name"); name.Present() {
		host, err := ParseHost(name.Text())
		if err != nil {
			name.Fail("tls_server_name is one name or address, with no port: " + err.Error())
		}
		c.TLS.ServerName = host.String()
		c.Rule.summary += "; whose certificate is for " + c.TLS.ServerName
	}
}

// deniesTLS returns the block that forbids c's client certificate or server name, or nil, and the reason. A server
// name counts as a host, because a load balancer may pass the connection on to whichever server it names.
func (p *Policy) deniesTLS(c *Credential) (b *limitBlock, why string) {
	if c.TLS.Certificate != nil {
		b, why = p.limits.deniesKind(certificateKind)
	}
	if host, err := ParseHost(c.TLS.ServerName); b == nil && err == nil {
		b, why = p.limits.deniesName(host), "leaves out "+c.TLS.ServerName
	}
	return b, why
}
