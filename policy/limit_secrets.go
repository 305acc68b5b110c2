package policy

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy/internal/hclfile"
)

// credentialKinds are named after the key or block that says where a credential's secret comes from.
var credentialKinds = []string{"secret", "oauth", "github_app", "aws", "capture", "cookies", "ssh"}

// withoutKind returns the block that forbids a kind of credential, if any, and why.
func (c *ceiling) withoutKind(kind string) (*Limit, string) {
	return c.first(func(b *Limit) bool { return leavesOut(b.kinds, kind) }), "does not allow credentials of the kind " + kind
}

// VaultAddress returns the URL of the server that vault() asks, as Vault's own CLI finds it.
func VaultAddress(env []string) string {
	address, _ := environ.Lookup(env, "VAULT_ADDR")
	return cmp.Or(textfile.Trim(address), "https://127.0.0.1:8200")
}

// serverOf returns a URL's scheme, host and port in one spelling, or "" if it is no HTTP URL.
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

func (f *fileLoader) readVaultLimit(v hclfile.Value) []string {
	servers := []string{}
	for _, item := range v.List() {
		if server := serverOf(item.Text); server != "" {
			servers = append(servers, server)
		} else {
			f.Fail(item.Line, `vault takes URLs as VAULT_ADDR has them, as in ["https://vault.example.com:8200"]`)
		}
	}
	return servers
}

// withoutVault returns the block that forbids the server in VAULT_ADDR, if any, and the server's name for a message.
func (c *ceiling) withoutVault() (*Limit, string) {
	server := serverOf(c.vaultAddress)
	b := c.without(func(b *Limit) []string { return b.vault }, func(listed []string) bool { return slices.Contains(listed, server) })
	if b == nil && c.first(func(b *Limit) bool { return b.vault != nil }) == nil {
		b = c.first((*Limit).closed)
	}
	return b, "the Vault at " + cmp.Or(server, "VAULT_ADDR") + ", which its vault key does not list"
}

// CheckVault says why the limit forbids the server in VAULT_ADDR, if it does. It binds the
// admin's own vault() secrets too, because the variable is the user's.
func (p *Policy) CheckVault() error {
	b, server := p.limits.withoutVault()
	return b.forbids(server)
}
