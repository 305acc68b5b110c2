package policy

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/policy/internal/urlpath"
)

// These markers stand for the secret and for its placeholder in a Credential's templates.
const (
	SecretMark      = "{secret}"
	PlaceholderMark = "{placeholder}"
)

// A Credential says which secret is added to the requests that its Rule
// matches, and how.
type Credential struct {
	Name string
	Rule *Rule

	// Secret is where a static secret is kept. For other kinds of credential, one of the blocks below is set
	// instead.
	Secret     SecretSource
	OAuth      *OAuth
	GitHubApp  *GitHubApp
	AWS        *AWS
	Google     *Google
	Azure      *Azure
	Capture    *Capture
	Cookies    *Cookies
	Registry   *Registry
	ExecPlugin *ExecPlugin
	// Database is set, beside Secret, for a log-in to a database.
	Database *DatabaseLogin
	// TLS may have a client certificate, beside any of the above or in their place.
	TLS TLS
	// Sources lists every secret that the credential reads, including those in its block.
	Sources []SecretSource

	Env   string            // Env is the variable that holds the placeholder in the sandbox, if any.
	Files map[string]string // Files maps absolute paths in the sandbox's home to templates with PlaceholderMark in them.
	Shape string            // Shape is the pattern of the placeholder, as the policy writes it.

	// The broker replaces SecretMark in Format with the secret, and puts the result at Place.
	Place  Place
	Header string // Header is set for InHeader and InBasic.
	// HeaderAsWritten is Header as the policy spells it, for servers that mind. It is empty if the two are the same.
	HeaderAsWritten string
	Query           string // Query is set for InQuery.
	Format          string

	// KeyHeaders lists the headers in which the service accepts a key, including Header. Foreign says what
	// happens when the client puts a key of its own there.
	KeyHeaders []string
	// KeyParams lists the query parameters in which the service accepts a key, including Query.
	KeyParams []string
	Foreign   Foreign
	// Keyless is true for what is left of an optional credential that has no secret. It allows nothing and adds
	// nothing, but its Foreign still holds. Only CredentialsAt returns it.
	Keyless bool

	first                          *Credential // After a reload, first is the same credential in the first policy that had it.
	insecure, optional, injectOnly bool
	kind                           string // kind is one of credentialKinds.
	sends                          string // sends says in words what the hosts receive, and how postern gets it.
}

// String says in words which secrets go where.
func (c *Credential) String() string { return "sends " + c.sends + " to " + c.Rule.String() }

// A Place is the part of a request that carries a secret.
type Place string

// These are the places.
const (
	InHeader Place = "header"
	InBasic  Place = "basic" // Format is USER:PASSWORD.
	InQuery  Place = "query"
	InPath   Place = "path_format" // Format is the start of the path.
)

// Foreign says what the broker does with a key that the client supplies itself.
type Foreign string

// These are the values of the foreign key.
const (
	RefuseForeign  Foreign = "refuse"
	PassForeign    Foreign = "pass"
	ReplaceForeign Foreign = "replace"
)

// YieldsTo reports whether other is used instead of c for a request that both match. That is so if c is
// optional and no placeholder tells the two apart. Of two optional credentials, the first by name wins.
func (c *Credential) YieldsTo(other *Credential) bool {
	return c.optional && (!other.optional || other.Name < c.Name) &&
		other.Capture == nil && (c.Env == other.Env || c.Env == "" || other.Env == "")
}

// withoutFallbacks leaves out each credential that yields to another of them.
func withoutFallbacks(credentials []*Credential) []*Credential {
	if len(credentials) < 2 {
		return credentials
	}
	return slices.DeleteFunc(slices.Clone(credentials), func(c *Credential) bool { return slices.ContainsFunc(credentials, c.YieldsTo) })
}

// dropOptional removes each optional credential that another replaces for every request, and makes those
// keyless whose variable is unset.
func (p *Policy) dropOptional(env []string) {
	kept := p.credentials(func(r *Rule) bool { return !r.credential.optional })
	var keyless []*Rule
	p.grants = slices.DeleteFunc(p.grants, func(r *Rule) bool {
		c := r.credential
		if c == nil || !c.optional || c.Keyless {
			return false
		}
		switch value, _ := environ.Lookup(env, c.Secret.Env); {
		case slices.ContainsFunc(kept, c.replacedBy):
		case strings.TrimSpace(value) == "":
			keyless = append(keyless, c.keyless())
		default:
			kept = append(kept, c)
			return false
		}
		p.withheld = append(p.withheld, c.Secret.Env)
		return true
	})
	p.grants = append(p.grants, keyless...)
}

// keyless returns a rule that only keeps foreign keys from c's hosts. Without it, an agent could use someone else's
// account at a vendor for which the user has no key.
func (c *Credential) keyless() *Rule {
	r := c.retired()
	r.credential.Keyless, r.credential.first = true, nil
	return r
}

// Covers reports whether the credential's methods and paths include a request's. The path is still escaped.
func (c *Credential) Covers(method, path string) bool {
	return c.Rule.matchesMethod(method) && c.Rule.matchesPath(func() urlpath.Path { return urlpath.Read(path) })
}

func (c *Credential) replacedBy(other *Credential) bool {
	r := other.Rule
	return c.YieldsTo(other) && !r.conditional() && r.allows() && len(r.except.entries) == 0 &&
		!slices.ContainsFunc(c.Rule.hosts.entries, func(e entry) bool { return !r.covers(e) })
}
