package policy

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy/internal/hclfile"
)

// Direct is the value of Upstream.Proxy that means no proxy, whatever the environment says.
const Direct = "direct"

// Upstream is the merged upstream blocks: the corporate proxy and the extra CAs through which this machine
// reaches the internet.
type Upstream struct {
	// Proxy is a URL with no password, or Direct. If it is empty, the environment's HTTPS_PROXY and
	// HTTP_PROXY apply.
	Proxy string
	// NoProxy adds to the environment's NO_PROXY, in the same notation.
	NoProxy  []string
	User     string
	Password SecretSource // Password is set if User is.
	// Gateway is true if Proxy is a postern gateway. The client then authenticates with the token in
	// Password, or with the certificate in the file Certificate and its private key in Key.
	Gateway     bool
	Certificate string
	Key         SecretSource
	// ProxyRoots, if set, holds as PEM the only CAs that are trusted for an https proxy's own certificate.
	ProxyRoots string
	// Roots are certificates to trust besides the system's, as PEM.
	Roots string
	// Blocks holds the position of each upstream block.
	Blocks []Position

	addresses []netip.Prefix
}

// Upstream returns the upstream proxy and the extra CAs.
func (p *Policy) Upstream() Upstream {
	u := p.upstream
	u.NoProxy, u.Blocks = slices.Clone(u.NoProxy), slices.Clone(u.Blocks)
	return u
}

func (f *fileLoader) readUpstream(b *hclfile.Block) {
	u := &f.policy.upstream
	u.Blocks = append(u.Blocks, f.at(b.Line))
	if v := b.Get("proxy"); v.Present() {
		// One layer's password must not go to another layer's proxy.
		*u = Upstream{Proxy: readProxyURL(v), NoProxy: u.NoProxy, Roots: u.Roots, Blocks: u.Blocks, addresses: u.addresses}
	}
	for _, item := range b.Get("no_proxy").List() {
		if err := checkOneEntry(item.Text); err != nil {
			f.Fail(item.Line, aboutEntry(item.Text, err))
		} else if e, err := parseEntry(item.Text, allPorts); err != nil || strings.Contains(item.Text, "/") && e.ports != allPorts ||
			strings.Contains(item.Text[1:], "*") || strings.Contains(item.Text, "://") {
			f.Fail(item.Line, fmt.Sprintf(`%.100q: no_proxy takes names, addresses and ranges, as in ["corp.example", "10.0.0.0/8"]`, item.Text))
		}
		u.NoProxy = append(u.NoProxy, item.Text)
	}
	user, password := b.Get("user"), b.Get("password")
	if user.Present() && password.Present() {
		if u.User, u.Password = user.Text(), f.readSecret(password); strings.Contains(u.User, ":") {
			user.Fail("user is the name alone; the password has a key of its own")
		}
	}
	for _, item := range b.Get("ca_files").List() {
		u.Roots += f.readRoots(item)
	}
	u.addresses = append(u.addresses, f.readPrefixes(b.Get("addresses").List())...)
	finish := f.readUpstreamGateway(u, b)
	if !b.Finish() {
		return
	}
	if finish(); user.Present() != password.Present() {
		b.Fail(`upstream needs both user = "NAME" and password = env("NAME"), or neither`)
	}
}

// readUpstreamGateway reads the keys for logging in to a gateway. The caller runs finish if the block has no
// unknown key.
func (f *fileLoader) readUpstreamGateway(u *Upstream, b *hclfile.Block) (finish func()) {
	token, certificate, key, roots := b.Get("token"), b.Get("certificate"), b.Get("key"), b.Get("proxy_ca_file")
	hadUser := u.User != ""
	if token.Present() {
		u.Gateway, u.User, u.Password = true, "token", f.readSecret(token)
	}
	if path := certificate.Text(); path != "" && key.Present() {
		u.Gateway, u.Key = true, f.readSecret(key)
		u.Certificate, _ = f.resolve(hclfile.Item{Text: path, Line: certificate.Line}, f.dir())
		f.policy.withholdVariables(u.Key)
	}
	if roots.Present() {
		u.ProxyRoots = f.readCAFile(roots)
	}
	return func() {
		switch {
		case certificate.Present() != key.Present():
			b.Fail(`upstream needs both certificate = "PATH" and key = file("PATH"), or neither`)
		case token.Present() && hadUser:
			token.Fail("upstream has both a token and a password; keep one")
		case (token.Present() || key.Present() || roots.Present()) && !strings.HasPrefix(strings.ToLower(u.Proxy), "https://"):
			b.Fail(`token, certificate and proxy_ca_file are for a proxy that speaks TLS; give proxy = "https://HOST:PORT"`)
		}
	}
}

func readProxyURL(v hclfile.Value) string {
	text := v.Text()
	if text == "" || text == Direct {
		return text
	}
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		v.Fail(`a password is never written in a policy; use user = "NAME" and password = env("NAME")`)
	case err != nil || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme):
		v.Fail(`proxy takes a URL that starts with http://, https:// or socks5://, or "direct"`)
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "":
		v.Fail("proxy is the proxy's own address, with no path; postern can't read a PAC file")
	default:
		if _, err := ParseTarget(u.Host, 1); err != nil {
			v.Fail(err.Error())
		}
	}
	return text
}

// readRoots returns the certificates in a file, and nothing else that it holds.
func (f *fileLoader) readRoots(item hclfile.Item) string {
	path, ok := f.resolve(item, f.dir())
	if !ok {
		return ""
	}
	f.doc.Lists = append(f.doc.Lists, path)
	raw, err := f.readBytes(path, maxListSize)
	if err != nil {
		f.Fail(item.Line, fmt.Sprintf("%s: %v", f.show(path), err))
		return ""
	}
	roots := CertificatesIn(raw)
	if roots == "" {
		f.Fail(item.Line, f.show(path)+" holds no certificate, in PEM or DER")
	}
	return roots
}

// CertificatesIn returns as PEM the certificates in a file of PEM or DER, and nothing else that it holds.
func CertificatesIn(raw []byte) string {
	var roots []byte
	for _, der := range derCertificates(raw) {
		roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return string(roots)
}

func derCertificates(raw []byte) [][]byte {
	if _, err := x509.ParseCertificate(raw); err == nil {
		return [][]byte{raw}
	}
	var found [][]byte
	for block, rest := pem.Decode([]byte(textfile.Normalize(raw))); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			found = append(found, block.Bytes)
		}
	}
	return found
}
