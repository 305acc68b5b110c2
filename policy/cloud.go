package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

// Cloud is what the google and azure blocks have in common. A cloud's SDK asks a token endpoint for an access token
// before it calls an API. The broker answers that request itself, with the placeholder.
type Cloud struct {
	// TokenURL is where postern gets the real token. It is empty if a command prints the token.
	TokenURL string
	// CredentialCalls are the calls that may return real credentials to the client.
	CredentialCalls []string

	signInHost string   // signInHost has the token endpoint that the SDKs ask.
	signIns    []string // signIns are the requests that the broker answers there, as "METHOD PATTERN".
}

// Cloud returns the common part of the credential's google or azure block, or nil if it has neither.
func (c *Credential) Cloud() *Cloud {
	switch {
	case c == nil:
	case c.Google != nil:
		return &c.Google.Cloud
	case c.Azure != nil:
		return &c.Azure.Cloud
	}
	return nil
}

// signsInAt reports whether t is the host of the cloud's token endpoint, which never gets the real token.
func (c *Cloud) signsInAt(t Target) bool { return c != nil && t.Host.name == c.signInHost }

// Answers reports whether the broker answers a request itself, whatever the credential's methods and paths are.
func (c *Cloud) Answers(t Target, method, writtenPath string) bool {
	return c.signsInAt(t) && t.Port == 443 && slices.ContainsFunc(c.signIns, func(pattern string) bool {
		matches, _ := path.Match(pattern, method+" "+writtenPath)
		return matches
	})
}

// readCloud reads the keys that the google and azure blocks share, and adds the sign-in host to the credential's.
// Call it once c.sends is set.
func (f *fileLoader) readCloud(c *Credential, b *hclfile.Block, example string) {
	cloud := c.Cloud()
	cloud.CredentialCalls = b.Get("credential_calls").Texts(func(name string) bool { return syntax.Alphanumeric(name, "") },
		fmt.Sprintf("credential_calls takes the bare names of calls, such as %q", example))
	if cloud.CredentialCalls != nil {
		c.sends += " (the sandbox may get real credentials by " + strings.Join(cloud.CredentialCalls, ", ") + ")"
	}
	// Customers get host names in many of a cloud's domains, and the Public Suffix List has only some of those.
	if slices.ContainsFunc(c.Rule.hosts.entries, func(e entry) bool { return e.form != formExact || strings.Contains(e.name, "*") }) {
		b.Fail(b.Type + " needs each of hosts to be a full name, because a pattern or an address could be a stranger's server, which could use the token")
	}
	c.Rule.hosts.add(entry{name: cloud.signInHost, ports: 443})
	c.Rule.summary += "; postern itself answers token requests to " + cloud.signInHost
	refusePlace(c, b)
}

// suggestVariable sets a variable in the sandbox, unless value is empty or an environment block sets it.
func (f *fileLoader) suggestVariable(name, value string) {
	if set := f.policy.environment.Set; value != "" {
		set[name] = cmp.Or(set[name], value)
	}
}

// readID reads the id of a project, a tenant or the like, which goes into URLs, headers and arguments.
func readID(b *hclfile.Block, key string) string {
	v := b.Get(key)
	id := v.Text()
	if id != "" && !IsCloudID(id) {
		v.Fail(key + " is an id, which starts with a letter or digit and has only those and -_.:")
	}
	return id
}

// IsCloudID reports whether text could be the id of a project, tenant, subscription, region or bucket.
func IsCloudID(text string) bool {
	return text != "" && len(text) <= 253 && syntax.Alphanumeric(text[:1], "") && syntax.Alphanumeric(text, "-_.:")
}
