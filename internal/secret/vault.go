package secret

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

const (
	// vaultTimeout covers both requests of a fetch together.
	vaultTimeout = 15 * time.Second
	// maxVaultReply leaves room for the other fields that are stored at the same path.
	maxVaultReply = 4 << 20
)

var errVaultNotFound = errors.New("it is not in Vault")

func (s *Source) readVault() ([]byte, error) {
	v, err := s.openVault()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	defer v.client.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(context.Background(), vaultTimeout)
	defer cancel()
	data, err := v.field(ctx, s.VaultPath, s.VaultField)
	if errors.Is(err, errVaultNotFound) {
		return nil, fmt.Errorf("%s: %w; check the path and the field with `vault kv get`, whose paths have no data/ after the mount", s, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	return data, nil
}

// field returns the latest version of a field. A value that is not a string is returned as JSON.
func (v *vault) field(ctx context.Context, path, name string) ([]byte, error) {
	dataPath, err := v.dataPath(ctx, path)
	if err != nil {
		return nil, err
	}
	var entry struct{ Data map[string]json.RawMessage }
	if err := v.get(ctx, dataPath, &entry); err != nil {
		return nil, err
	}
	raw := entry.Data[name]
	if raw == nil || string(raw) == "null" {
		return nil, errVaultNotFound
	}
	if text := ""; json.Unmarshal(raw, &text) == nil {
		return []byte(text), nil
	}
	return raw, nil
}

// dataPath returns the API path of a secret's data. Like Vault's CLI, it asks the server where the mount ends, because
// a mount's name may contain slashes.
func (v *vault) dataPath(ctx context.Context, path string) (string, error) {
	var mount struct {
		Path    string
		Options struct{ Version string }
	}
	if err := v.get(ctx, "sys/internal/ui/mounts/"+path, &mount); err != nil {
		return "", err
	}
	if mount.Options.Version != "2" {
		return "", errors.New(`its mount is not a KV version 2 engine; use command("vault", "read", "-field=FIELD", "PATH")`)
	}
	// The mount's path may begin with namespaces that the secret's path omits.
	for prefix := mount.Path; prefix != ""; _, prefix, _ = strings.Cut(prefix, "/") {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			return prefix + "data/" + rest, nil
		}
	}
	return "", errVaultNotFound
}

// get requests path and decodes the reply's data. Its errors never quote the server, which could echo the token.
func (v *vault) get(ctx context.Context, path string, data any) error {
	u := *v.address
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/")+"/v1/"+path, ""
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return errVaultAddress
	}
	r.Header.Set("X-Vault-Token", v.token.Reveal())
	r.Header.Set("X-Vault-Request", "true") // a Vault agent or proxy may insist on it
	if v.namespace != "" {
		r.Header.Set("X-Vault-Namespace", v.namespace)
	}
	resp, err := v.client.Do(r)
	if err != nil {
		return v.unreachable(err)
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusNotFound:
		return errVaultNotFound
	case status == http.StatusForbidden:
		return fmt.Errorf("the token in %s has expired or may not read it, or no engine is mounted there; %s", v.tokenPlace, vaultLoginAdvice)
	case status == http.StatusServiceUnavailable:
		return fmt.Errorf("the Vault at %s is sealed or unavailable; see `vault status`", u.Host)
	case status/100 == 3:
		return fmt.Errorf("the Vault at %s redirects, and the token is sent nowhere else; set VAULT_ADDR to the active node", u.Host)
	case status != http.StatusOK:
		return fmt.Errorf("the Vault at %s answered with status %d; check VAULT_ADDR and `vault status`", u.Host, status)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxVaultReply))
	if err != nil {
		return v.unreachable(err)
	}
	if json.Unmarshal(body, &struct{ Data any }{data}) != nil {
		return fmt.Errorf("%s does not answer as Vault does; check VAULT_ADDR", u.Host)
	}
	return nil
}

// unreachable names only the kind of failure, because net/http's error may quote a malformed reply.
func (v *vault) unreachable(err error) error {
	host := v.address.Host
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the certificate of the Vault at %s is not trusted for that name; set VAULT_CACERT to its CA's file", host)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the Vault at %s did not answer within %v; check VAULT_ADDR", host, vaultTimeout)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("the Vault at %s speaks plain HTTP; check VAULT_ADDR", host)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("the Vault at %s can't be reached (%w); check VAULT_ADDR", host, op.Err)
	}
	return fmt.Errorf("the Vault at %s can't be reached; check VAULT_ADDR, and the upstream proxy if there is one", host)
}

const (
	vaultLoginAdvice = "run `vault login` outside the sandbox, or start postern with a good VAULT_TOKEN"
	maxRootsSize     = 4 << 20
)

// errVaultAddress does not quote the address, which may contain a password.
var errVaultAddress = errors.New("VAULT_ADDR must be a URL such as https://vault.example.com:8200")

// A vault is a client for one Vault server, configured from the same variables as Vault's own CLI.
type vault struct {
	address    *url.URL
	namespace  string
	token      Value
	tokenPlace string
	client     *http.Client
}

func setting(env []string, name string) string {
	value, _ := environ.Lookup(env, name)
	return textfile.Trim(value)
}

// Prerequisites returns the secrets that are used to fetch s, such as the Vault token. They must be hidden from the
// sandbox just as s is.
func Prerequisites(s policy.SecretSource, env []string) []policy.SecretSource {
	if s.VaultPath == "" {
		return nil
	}
	return vaultTokens(env)
}

// vaultTokens returns the sources of the Vault token, in order of precedence.
func vaultTokens(env []string) []policy.SecretSource {
	return []policy.SecretSource{{Env: "VAULT_TOKEN"}, {File: vaultTokenFile(env)}}
}

func vaultTokenFile(env []string) string {
	home, _ := environ.Lookup(env, "HOME")
	return filepath.Join(cmp.Or(filepath.VolumeName(home), "/"), home[len(filepath.VolumeName(home)):], ".vault-token")
}

func vaultToken(env []string) (source policy.SecretSource, found bool) {
	for _, source := range vaultTokens(env) {
		if missing, _ := Missing(source, env); !missing {
			return source, true
		}
	}
	return source, false
}

// VaultFiles returns the files with the Vault token and the CA certificates for Vault. The sandbox must not be able to
// change them.
func VaultFiles(env []string) []string {
	files := []string{vaultTokenFile(env)}
	if roots := setting(env, "VAULT_CACERT"); roots != "" {
		if absolute, err := filepath.Abs(roots); err == nil {
			roots = absolute
		}
		files = append(files, roots)
	}
	return files
}

// openVault reads the token on each call, so that vault login takes effect in a run that has already started.
func (p Places) openVault() (*vault, error) {
	v := &vault{namespace: setting(p.Environ, "VAULT_NAMESPACE")}
	if !httpguts.ValidHeaderFieldValue(v.namespace) {
		return nil, errors.New("VAULT_NAMESPACE must be one line")
	}
	var err error
	if v.address, err = vaultAddress(p.Environ); err != nil {
		return nil, err
	}
	source, found := vaultToken(p.Environ)
	if !found {
		return nil, errors.New("there is no token for Vault; " + vaultLoginAdvice)
	}
	v.tokenPlace = cmp.Or(source.Env, "~/.vault-token")
	if v.token, err = p.Source(&source, false).fetch(); err != nil {
		return nil, fmt.Errorf("%w; %s", err, vaultLoginAdvice)
	}
	v.client, err = p.vaultClient()
	return v, err
}

func vaultAddress(env []string) (*url.URL, error) {
	u, err := url.Parse(policy.VaultAddress(env))
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.RawQuery+u.Fragment != "" {
		return nil, errVaultAddress
	}
	// Plain HTTP is safe to a loopback address and to localhost, which are neither resolved nor sent through a proxy.
	addr, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && !addr.IsLoopback() && !strings.EqualFold(u.Hostname(), "localhost") {
		return nil, errors.New("VAULT_ADDR must start with https://, since a token goes over plain HTTP only to the loopback")
	}
	return u, nil
}

// vaultClient returns the HTTP client for Vault. If VAULT_CACERT is set, the client trusts only those roots.
func (p Places) vaultClient() (*http.Client, error) {
	if p.Client == nil {
		return nil, errors.New("this secret can't come from Vault; use store()")
	}
	path := setting(p.Environ, "VAULT_CACERT")
	if path == "" {
		return p.Client, nil
	}
	pem, err := textfile.Read(path, maxRootsSize)
	if err != nil {
		return nil, fmt.Errorf("VAULT_CACERT: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, errors.New("VAULT_CACERT must name a file of PEM certificates")
	}
	return p.ClientTrusting(roots)
}
