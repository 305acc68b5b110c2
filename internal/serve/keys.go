package serve

import (
	"cmp"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/postern/postern/internal/network/ca"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy"
)

// serverKeys are a server's certificates.
type serverKeys struct {
	inspection *tls.Certificate  // the CA that signs certificates for inspected hosts
	identity   *x509.Certificate // the CA that issues clients' certificates, or nil
	own        *ca.Renewed       // the TLS port's certificate, or nil if there is no port
}

// loadKeys reads the certificates. A server with no port and no --ca makes a temporary CA.
func (s *server) loadKeys() (err error) {
	o := &s.opts
	if o.CA == "" && !s.hasPort() {
		s.keys.inspection, err = ca.Ephemeral()
		return err
	}
	o.CA = cmp.Or(o.CA, ca.In(s.Project.StateDir))
	o.Certificate = cmp.Or(o.Certificate, o.CA.Gateway())
	for _, path := range []string{o.CA.Inspection().Key, o.CA.Identity().Certificate, o.Certificate.Key} {
		if fspath.InReach(s.Project.Abs(path), s.Writable) {
			return fmt.Errorf("%s is where a sandbox could change it; keep the CA and the gateway's key outside the workspace", path)
		}
	}
	if s.keys.inspection, err = o.CA.Root(o.CA.Inspection()); err != nil || !s.hasPort() {
		return err
	}
	usesOwnCA := slices.ContainsFunc(s.Initial.Clients(), func(c *policy.Client) bool {
		return slices.ContainsFunc(c.Certificates, func(want policy.ClientCertificate) bool { return want.Roots == "" })
	})
	if s.keys.identity, err = ca.ReadCertificate(o.CA.Identity().Certificate); err != nil && (usesOwnCA || !errors.Is(err, fs.ErrNotExist)) {
		return fmt.Errorf("can't read the root of clients' certificates: %w", err)
	}
	if s.keys.own, err = o.Certificate.Follow(); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the gateway has no certificate of its own: %w\n  to make one: postern ca server --dir %s NAME", err, o.CA)
	}
	return err
}

// placeholderSeed derives the placeholders from the CA's key, so that a client can keep
// both across a restart. If the key can't be exported, it returns nil and they are random.
func (k serverKeys) placeholderSeed() (seed []byte) {
	if key, err := x509.MarshalPKCS8PrivateKey(k.inspection.PrivateKey); err == nil {
		seed, _ = hkdf.Key(sha256.New, key, nil, "postern placeholders v1", sha256.Size)
	}
	return seed
}

// publishCA writes the CA's certificate beside each Unix socket that needs a copy, and
// returns a line for each socket that says which file its clients must trust.
func (s *server) publishCA() (lines []string, err error) {
	for _, l := range s.listeners.Unix {
		path, caFile := l.Addr().String(), s.opts.CA.Inspection().Certificate
		if path == s.opts.Socket || s.opts.CA == "" {
			caFile = path + ".ca.pem"
			if err := atomicfile.Write(caFile, ca.PEM(s.keys.inspection.Leaf.Raw), 0o644); err != nil {
				return nil, fmt.Errorf("can't write the certificate that clients must trust: %w", err)
			}
			s.Defer("CA file", func() { os.Remove(caFile) })
		}
		lines = append(lines, fmt.Sprintf("serving on %s; clients of inspected hosts must trust %s", path, caFile))
	}
	return lines, nil
}
