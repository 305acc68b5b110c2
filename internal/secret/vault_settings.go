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

// The address is not quoted, since it may hold a password.
var errVaultAddress = errors.New("VAULT_ADDR must be a URL such as https://vault.example.com:8200")

// A vault is a server and the means to ask it, set up as Vault's own CLI would be.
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

// Prerequisites returns the secrets by which a source's own is fetched. They
// must be kept from the sandbox as it is.
func Prerequisites(s policy.SecretSource, env []string) []policy.SecretSource {
	if s.VaultPath == "" {
		return nil
	}
	return vaultTokens(env)
}

// vaultTokens are in the order of precedence.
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

// VaultFiles returns the files that decide as whom Vault is asked, and who may pass for it.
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

// openVault reads the token anew each time, so that vault login helps a run that is under way.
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
	// Neither of these is looked up, or sent through a proxy.
	addr, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && !addr.IsLoopback() && !strings.EqualFold(u.Hostname(), "localhost") {
		return nil, errors.New("VAULT_ADDR must start with https://, since a token goes over plain HTTP only to the loopback")
	}
	return u, nil
}

// vaultClient believes VAULT_CACERT in place of all other roots, and for Vault alone.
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
