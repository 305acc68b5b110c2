package secret

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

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
	if v.token, err = (&Source{SecretSource: source, Places: p}).fetch(); err != nil {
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
