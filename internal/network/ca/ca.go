// Package ca creates certificate authorities and signs certificates. A run uses an Ephemeral
// root in memory. A gateway keeps two roots as PEM files in a Dir.
//
// The inspection root signs certificates for inspected hosts, so its key must be wherever the
// gateway runs. The identity root signs the gateway and its clients, and its key can be kept
// elsewhere. So no certificate that a gateway signs can be used as an identity.
package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

const (
	day          = 24 * time.Hour
	rootLifetime = 3650 * day
	// backdating makes a new certificate valid on machines whose clocks are behind.
	backdating  = day
	maxFileSize = 1 << 20
)

// A Dir is the directory that holds a gateway's roots and its own certificate.
type Dir string

// In returns the default Dir for a state directory.
func In(stateDir string) Dir { return Dir(filepath.Join(stateDir, "ca")) }

// A Pair is the paths of a certificate and its key.
type Pair struct{ Certificate, Key string }

// At returns the pair whose files are PREFIX.pem and PREFIX.key.
func At(prefix string) Pair { return Pair{prefix + ".pem", prefix + ".key"} }

// Inspection returns the root that signs certificates for inspected hosts.
func (d Dir) Inspection() Pair { return At(filepath.Join(string(d), "inspection")) }

// Identity returns the root that signs the gateway and its clients.
func (d Dir) Identity() Pair { return At(filepath.Join(string(d), "identity")) }

// Gateway is the gateway's own certificate.
func (d Dir) Gateway() Pair { return At(filepath.Join(string(d), "gateway")) }

// Init creates both roots. It fails if either exists.
func (d Dir) Init() error {
	for _, path := range []string{d.Inspection().Certificate, d.Identity().Certificate} {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s exists, and clients may trust it; for a new CA, choose another --dir", path)
		}
	}
	if err := d.Inspection().issue(inspectionRoot(), rootLifetime, nil); err != nil {
		return err
	}
	return d.Identity().issue(newRoot("postern identity CA"), rootLifetime, nil)
}

// Ephemeral returns an in-memory root for inspected hosts. Its key is gone when the process
// exits, so it can safely be valid for decades, and works even if the clock is wrong.
func Ephemeral() (*tls.Certificate, error) {
	end := time.Date(max(time.Now().Year()+10, 2049), time.December, 31, 0, 0, 0, 0, time.UTC)
	return sign(newRoot("postern CA"), time.Unix(0, 0), end, nil)
}

// newRoot adds a random suffix to name, so that a trust store can tell the root from others.
func newRoot(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"postern"}, CommonName: name + " " + rand.Text()[:8]},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, IsCA: true, MaxPathLenZero: true,
	}
}

// inspectionRoot is valid only for servers, so it can't authenticate a client even if a ca_file lists it.
func inspectionRoot() *x509.Certificate {
	root := newRoot("postern inspection CA")
	root.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	return root
}

// IssueClient writes a certificate that is valid only for a TLS client.
func (d Dir) IssueClient(to Pair, name string, uris []*url.URL, lifetime time.Duration) error {
	return d.issueLeaf(to, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, URIs: uris,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, lifetime)
}

// IssueServer writes a gateway's certificate, which is valid only for a TLS server.
func (d Dir) IssueServer(to Pair, hosts []policy.Host, lifetime time.Duration) error {
	return d.issueLeaf(to, serverTemplate("postern gateway", hosts...), lifetime)
}

func (d Dir) issueLeaf(to Pair, template *x509.Certificate, lifetime time.Duration) error {
	root, err := d.Root(d.Identity())
	if err != nil {
		return err
	}
	if old, err := ReadCertificate(to.Certificate); err == nil && old.IsCA {
		return fmt.Errorf("%s is a CA's certificate, which would be lost; choose another --out", to.Certificate)
	}
	if time.Until(root.Leaf.NotAfter) < lifetime {
		return fmt.Errorf("the CA itself expires on %s; choose a shorter --expires", root.Leaf.NotAfter.Format(time.DateOnly))
	}
	return to.issue(template, lifetime, root)
}

// sign makes a key and its certificate, which is self-signed if issuer is nil.
func sign(template *x509.Certificate, from, until time.Time, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = from, until, true
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, &key.PublicKey, issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// issue signs a certificate for a new key, and writes both files.
func (p Pair) issue(template *x509.Certificate, lifetime time.Duration, issuer *tls.Certificate) error {
	made, err := sign(template, time.Now().Add(-backdating), time.Now().Add(lifetime), issuer)
	if err != nil {
		return err
	}
	key, err := x509.MarshalPKCS8PrivateKey(made.PrivateKey)
	if err != nil {
		return err
	}
	if err := atomicfile.WriteDurably(p.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600); err != nil {
		return err
	}
	return atomicfile.WriteDurably(p.Certificate, PEM(made.Leaf.Raw), 0o644)
}

// PEM encodes a certificate.
func PEM(der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}) }

// ReadCertificate returns the first certificate in a file.
func ReadCertificate(path string) (*x509.Certificate, error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "CERTIFICATE" {
		return nil, fmt.Errorf("%s is not a certificate in PEM", path)
	}
	return x509.ParseCertificate(block.Bytes)
}

// Load reads the pair, and refuses one that has expired.
func (p Pair) Load() (*tls.Certificate, error) {
	certificate, err := textfile.Read(p.Certificate, maxFileSize)
	if err != nil {
		return nil, err
	}
	key, err := textfile.Read(p.Key, maxFileSize)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a certificate and its key, in PEM", p.Certificate, p.Key)
	}
	if end := pair.Leaf.NotAfter; time.Now().After(end) {
		return nil, fmt.Errorf("%s expired on %s; issue another", p.Certificate, end.Format(time.DateOnly))
	}
	return &pair, nil
}

// Root loads one of the directory's roots, to sign with.
func (d Dir) Root(p Pair) (*tls.Certificate, error) {
	if _, err := os.Stat(p.Certificate); errors.Is(err, fs.ErrNotExist) {
		return nil, d.Missing()
	}
	if runtime.GOOS == "windows" {
		if remedy, open := platform.OpenToOthers(p.Key); open {
			return nil, fmt.Errorf("%s is a CA's key, and other users can get at it; run: %s", p.Key, remedy)
		}
	} else if info, err := os.Stat(p.Key); err == nil && info.Mode()&0o007 != 0 {
		// A group may read it, as that is how a pod gets a mounted secret.
		return nil, fmt.Errorf("%s is a CA's key, and every user can get at it; give it mode 0600, or 0440 for a group", p.Key)
	}
	root, err := p.Load()
	if err == nil && !root.Leaf.IsCA {
		return nil, fmt.Errorf("%s is not the certificate of a CA", p.Certificate)
	}
	return root, err
}

// Missing is the error for a directory with no CA in it.
func (d Dir) Missing() error {
	return fmt.Errorf("there is no CA in %s\n  to make one: postern ca init --dir %[1]s", d)
}

// rereadAfter is how long a pair is used before its files are read again.
const rereadAfter = time.Second

// A Renewed is a certificate that is reloaded from its files, which may be replaced while it is in use.
type Renewed struct {
	pair Pair

	mu      sync.Mutex
	current *tls.Certificate
	read    time.Time
}

// Follow loads the pair, and returns a value that keeps it up to date.
func (p Pair) Follow() (*Renewed, error) {
	current, err := p.Load()
	if err != nil {
		return nil, err
	}
	return &Renewed{pair: p, current: current, read: time.Now()}, nil
}

// Current returns the last certificate that loaded. The two files are not replaced at the same
// instant, so a mismatch is not an error.
func (r *Renewed) Current() *tls.Certificate {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.read) > rereadAfter {
		if next, err := r.pair.Load(); err == nil {
			r.current = next
		}
		r.read = time.Now()
	}
	return r.current
}
