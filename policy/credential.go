package policy

// The marks in a Credential's templates.
const (
	SecretMark      = "{secret}"
	PlaceholderMark = "{placeholder}"
)

// A Credential says which secret is added to the requests that its Rule
// matches, and how.
type Credential struct {
	Name string
	Rule *Rule

	// Secret is where the secret is kept, unless a block says how it is got.
	Secret    SecretSource
	OAuth     *OAuth
	GitHubApp *GitHubApp
	AWS       *AWS
	Capture   *Capture
	Cookies   *Cookies
	// Sources are all the secrets that the credential reads, its block's too.
	Sources []SecretSource

	Env   string            // the variable that holds a placeholder inside, if any
	Files map[string]string // templates for the private home, by absolute path, with PlaceholderMark in them
	Shape string            // of the placeholder, as the policy writes it

	// The secret takes the place of SecretMark in Format, and that goes to the Place.
	Place  Place
	Header string // for InHeader and InBasic
	Query  string // for InQuery
	Format string

	// KeyHeaders are the headers in which the service accepts a key, Header
	// among them. Foreign says what becomes of someone else's key there.
	KeyHeaders []string
	// KeyParams are the query parameters in which it accepts one, Query among them.
	KeyParams []string
	Foreign   Foreign

	first                          *Credential // the one that the run began with, after a reload
	insecure, optional, injectOnly bool
	kind                           string // one of credentialKinds
	sends                          string // for people: what goes to the hosts, and what goes elsewhere to get it
}

// String says, for people, which secrets go where.
func (c *Credential) String() string { return "sends " + c.sends + " to " + c.Rule.String() }

// A Place is the part of a request that carries a secret.
type Place string

// The places.
const (
	InHeader Place = "header"
	InBasic  Place = "basic" // Format is USER:PASSWORD
	InQuery  Place = "query"
	InPath   Place = "path_format" // Format is how the path begins
)

// Foreign is what becomes of a key that the client brings itself.
type Foreign string

// The values of foreign.
const (
	RefuseForeign  Foreign = "refuse"
	PassForeign    Foreign = "pass"
	ReplaceForeign Foreign = "replace"
)
