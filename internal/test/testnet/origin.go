//go:build linux

package testnet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Issuer is the name of the network's own certificate authority.
const Issuer = "testnet root"

// A Request is one that reached an origin.
type Request struct {
	Method, Host, URI, Proto string
	Header                   http.Header
	TLS                      bool
}

// Early is the only path at which an HTTP/2 response may end before the request body does.
const Early = "/early"

// origins serve HTTP on ports 80 and 8080, and HTTPS on 443 and 8443, for every name.
//
// Certificates are valid, except for names that start with "wrong-name.",
// "expired." or "self-signed.". Names that start with "h1." have no HTTP/2. Without
// TLS, a client may speak HTTP/2 from its first byte.
type origins struct {
	// Mux takes the tests' handlers. A path without a handler gets "hello from HOST".
	Mux *http.ServeMux

	key  *ecdsa.PrivateKey
	root *x509.Certificate
}

// CA returns the network's root certificate as PEM.
func (n *Net) CA() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: n.root.Raw})
}

// Requests returns what has reached the origins.
func (n *Net) Requests() []Request {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.requests)
}

func (n *Net) makeRoot() {
	var err error
	n.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	n.must(err)
	n.root, err = n.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: Issuer}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil, time.Hour)
	n.must(err)
}

func (n *Net) startOrigins() {
	n.Mux = http.NewServeMux()
	server := &http.Server{
		Handler:           http.HandlerFunc(n.serve),
		TLSConfig:         &tls.Config{GetCertificate: n.certificate, NextProtos: []string{"h2", "http/1.1"}},
		ErrorLog:          log.New(io.Discard, "", 0),
		ReadHeaderTimeout: time.Minute,
	}
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	server.TLSConfig.GetConfigForClient = func(hello *tls.ClientHelloInfo) (config *tls.Config, _ error) {
		if strings.HasPrefix(hello.ServerName, "h1.") {
			config = &tls.Config{GetCertificate: n.certificate}
		}
		return config, nil
	}
	n.t.Cleanup(func() { server.Close() })
	for _, port := range []string{":80", ":8080", ":443", ":8443"} {
		l := n.Listen(port)
		if strings.HasSuffix(port, "443") {
			l = tls.NewListener(l, server.TLSConfig.Clone())
		}
		go func() { _ = server.Serve(l) }()
	}
}

func (n *Net) serve(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	n.requests = append(n.requests, Request{r.Method, r.Host, r.RequestURI, r.Proto, r.Header.Clone(), r.TLS != nil})
	n.mu.Unlock()
	if r.Method == http.MethodConnect {
		r.URL.Path = "/" // so that a pattern can match it
	}
	// A handler that returns before the request body has arrived resets an HTTP/2
	// stream, and older curls then drop the response.
	if _, pattern := n.Mux.Handler(r); pattern != "" {
		n.Mux.ServeHTTP(w, r)
		if r.ProtoMajor == 2 && r.ContentLength > 0 && r.URL.Path != Early {
			_, _ = io.Copy(io.Discard, r.Body)
		}
		return
	}
	_, _ = io.Copy(io.Discard, r.Body)
	fmt.Fprintf(w, "hello from %s\n", r.Host)
}

func (n *Net) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	name, issuer, life := hello.ServerName, n.root, time.Hour
	switch label, _, _ := strings.Cut(name, "."); label {
	case "wrong-name", "":
		name = "another.test"
	case "expired":
		life = -time.Minute
	case "self-signed":
		issuer = nil
	}
	leaf, err := n.sign(&x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}}, issuer, life)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: n.key}, nil
}

func (n *Net) sign(template, issuer *x509.Certificate, life time.Duration) (*x509.Certificate, error) {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(life)
	if issuer == nil {
		issuer = template
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, &n.key.PublicKey, n.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
