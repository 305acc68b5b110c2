package policy

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy/internal/hclfile"
)

// credentialKinds names each kind of credential after the key or block that gives its secret.
var credentialKinds = []string{"secret", "oauth", "github_app", "aws", "capture", "cookies", "registry", certificateKind, "exec_plugin", "ssh", "sign"}

// deniesKind returns the block that forbids a kind of credential, or nil, and the reason.
func (c *limitSet) deniesKind(kind string) (*limitBlock, string) {
	return c.first(func(b *limitBlock) bool { return leavesOut(b.kinds, kind) }), "does not allow credentials of the kind " + kind
}

// VaultAddress returns the URL of the server that vault() asks, as Vault's own CLI finds it.
func VaultAddress(env []string) string {
	address, _ := environ.Lookup(env, "VAULT_ADDR")
	return cmp.Or(textfile.Trim(address), "https://127.0.0.1:8200")
}

// serverOf returns a URL's scheme, host and port in canonical form, or "" if it is not an HTTP URL.
func serverOf(text string) string {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" {
		return ""
	}
	t, err := ParseTarget(u.Host, schemePort(u.Scheme))
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + t.String()
}

func (f *fileLoader) readVaultLimit(v hclfile.Value) (servers []string) {
	for _, item := range v.List() {
		if server := serverOf(item.Text); server != "" {
			servers = append(servers, server)
		} else {
			f.Fail(item.Line, `vault takes URLs as VAULT_ADDR has them, as in ["https://vault.example.com:8200"]`)
		}
	}
	return servers
}

// deniesVault returns the block that forbids the server in VAULT_ADDR, or nil, and the server's name for a
// message.
func (c *limitSet) deniesVault() (*limitBlock, string) {
	server := serverOf(c.vaultAddress)
	b := c.denies(func(b *limitBlock) []string { return b.vault }, func(listed []string) bool { return slices.Contains(listed, server) })
	if b == nil && c.first(func(b *limitBlock) bool { return b.vault != nil }) == nil {
		b = c.first((*limitBlock).restrictsHosts)
	}
	return b, "the Vault at " + cmp.Or(server, "VAULT_ADDR") + ", which its vault key does not list"
}
