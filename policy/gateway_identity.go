package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/glob"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy/internal/hclfile"
)

// A ClientCertificate says which certificates identify a client: those that
// have one of the names or URIs, and none that is excluded. In each pattern, * matches
// any text, and a leading ! excludes.
type ClientCertificate struct {
	names identityPatterns // names match the common name or a DNS name.
	uris  identityPatterns
	// Roots holds the accepted issuers as PEM. If it is empty, the gateway's own CA is the issuer.
	Roots string
}

// Fits reports whether a certificate with these names and URIs identifies the client.
func (c ClientCertificate) Fits(names, uris []string) bool {
	return (c.names.includes(names) || c.uris.includes(uris)) && !c.names.excludes(names) && !c.uris.excludes(uris)
}

func (c ClientCertificate) describe() string {
	issuer := "postern's CA"
	if c.Roots != "" {
		issuer = "the CA in its ca_file"
	}
	return fmt.Sprintf("a certificate from %s for %s", issuer, strings.Join(slices.Concat(c.names, c.uris), ", "))
}

// A ClientToken says which OpenID Connect tokens identify a client. In
// its subjects and the values of Claims, * stands for any text.
type ClientToken struct {
	Issuer, Audience string
	subjects         identityPatterns  // If there are subjects, one must match.
	Claims           map[string]string // All Claims must match. A / in a name selects a field of an object.

	// Keys holds the issuer's keys as a JWK set. Otherwise they are fetched from KeysURL, or else found by
	// discovery.
	Keys, KeysURL string
	// When fetching keys, Roots (PEM) replaces the system's CAs, and Bearer is sent as a token. Both are
	// optional.
	Roots  string
	Bearer *SecretSource
}

func (t ClientToken) describe() string {
	parts := []string{fmt.Sprintf("a token from %s for %s", t.Issuer, t.Audience)}
	if t.subjects != nil {
		parts = append(parts, "with the subject "+strings.Join(t.subjects, ", "))
	}
	for _, name := range slices.Sorted(maps.Keys(t.Claims)) {
		parts = append(parts, fmt.Sprintf("with %s = %s", name, t.Claims[name]))
	}
	if t.KeysURL != "" {
		parts = append(parts, "by the keys at "+t.KeysURL)
	}
	if t.Bearer != nil {
		parts = append(parts, "fetching its keys with the secret "+t.Bearer.String())
	}
	return strings.Join(parts, ", ")
}

// readIdentity reads a client's peer, certificate and oidc blocks, and reports whether there are any.
func (f *fileLoader) readIdentity(c *Client, b *hclfile.Block) bool {
	peers, certificates, tokens := b.Blocks("peer"), b.Blocks("certificate"), b.Blocks("oidc")
	for _, peer := range peers {
		users := peer.Get("users")
		for _, item := range users.List() {
			if strings.ContainsAny(item.Text, "*:, ") {
				f.Fail(item.Line, fmt.Sprintf("%.100q: users takes one name or uid in each entry, and no pattern", item.Text))
			}
			c.Users = append(c.Users, item.Text)
		}
		if peer.Finish() && (!users.Present() || users.IsEmptyList()) {
			peer.Fail(`peer needs users, by name or uid: users = ["build", "1001"]`)
		}
	}
	for _, certificate := range certificates {
		c.Certificates = append(c.Certificates, f.readClientCertificate(certificate))
	}
	for _, token := range tokens {
		c.Tokens = append(c.Tokens, f.readClientToken(token))
	}
	return len(peers)+len(certificates)+len(tokens) > 0
}

func (f *fileLoader) readCAFile(v hclfile.Value) string {
	if path := v.Text(); path != "" {
		return f.readRoots(hclfile.Item{Text: path, Line: v.Line})
	}
	return ""
}

func (f *fileLoader) readClientCertificate(b *hclfile.Block) ClientCertificate {
	c := ClientCertificate{names: f.readIdentityPatterns(b.Get("names")), uris: f.readIdentityPatterns(b.Get("uris")), Roots: f.readCAFile(b.Get("ca_file"))}
	if b.Finish() && c.names == nil && c.uris == nil {
		b.Fail(`certificate needs names = ["laptop-*"] or uris = ["spiffe://…"]`)
	}
	return c
}

func (f *fileLoader) readClientToken(b *hclfile.Block) ClientToken {
	issuer, audience, file, address, bearer := b.Get("issuer"), b.Get("audience"), b.Get("jwks_file"), b.Get("jwks_url"), b.Get("token")
	t := ClientToken{
		Issuer: issuer.Text(), Audience: audience.Text(), subjects: f.readIdentityPatterns(b.Get("subjects")), Claims: map[string]string{},
		Keys: f.readKeySet(file), KeysURL: address.Text(), Roots: f.readCAFile(b.Get("ca_file")),
	}
	for _, pair := range b.Get("claims").Pairs() {
		if t.Claims[pair.Key] = textfile.Trim(pair.Text); t.Claims[pair.Key] == "" {
			f.Fail(pair.Line, fmt.Sprintf("the claim %.100q has an empty value", pair.Key))
		} else if isException(t.Claims[pair.Key]) {
			f.Fail(pair.Line, `claims takes no exceptions with "!"; give the value that is wanted, or exclude by subjects`)
		}
	}
	t.Bearer = f.readOptionalSecret(bearer)
	isAny := func(pattern string) bool { return strings.Trim(pattern, "*") == "" }
	narrowed := t.subjects != nil && !slices.ContainsFunc(t.subjects, isAny) ||
		slices.ContainsFunc(slices.Collect(maps.Values(t.Claims)), func(pattern string) bool { return !isAny(pattern) })
	switch {
	case !b.Finish():
	case !issuer.Present() || !audience.Present():
		b.Fail(`oidc needs both issuer = "https://…" and audience = "NAME"; with no audience, a token meant for another service would do`)
	case !narrowed:
		b.Fail("oidc needs subjects or claims that are narrower than *: anyone who uses an issuer can have a token made for any audience")
	case file.Present() && (address.Present() || bearer.Present() || t.Roots != ""):
		file.Fail("with jwks_file nothing is fetched, so it can't go with jwks_url, ca_file or token")
	case t.KeysURL != "" && !isPlainHTTPS(t.KeysURL):
		address.Fail("jwks_url takes an https:// URL with no password")
	case t.Issuer != "" && !file.Present() && !address.Present() && !isPlainHTTPS(t.Issuer):
		issuer.Fail("the keys are found from the issuer, so it must be an https:// URL; or give jwks_url or jwks_file")
	}
	return t
}

func isPlainHTTPS(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Scheme == "https" && u.Hostname() != "" && u.User == nil && u.Fragment == ""
}

func (f *fileLoader) readKeySet(v hclfile.Value) string {
	item := v.Item()
	if item.Text == "" {
		return ""
	}
	path, text, ok := f.readNamed(item, maxPolicySize)
	var set struct{ Keys []json.RawMessage }
	if ok && (json.Unmarshal([]byte(text), &set) != nil || len(set.Keys) == 0) {
		v.Fail(f.show(path) + ` is not a JWK set, as in {"keys": [{"kty": "RSA", …}]}`)
	}
	return text
}

// capIssuers removes the oidc blocks that would read a secret or call a URL that the admin's limit forbids.
func (p *Policy) capIssuers(c *Client) {
	c.Tokens = slices.DeleteFunc(c.Tokens, func(t ClientToken) bool {
		if c.At.byAdmin() || t.Keys != "" {
			return false
		}
		sources := present(t.Bearer)
		b, why := p.deniesAccess(sources, cmp.Or(t.KeysURL, t.Issuer))
		if b != nil {
			p.limits.ignore(c.At, fmt.Sprintf("the oidc block of client %q", c.Name), b, why)
			p.withhold(sources)
		}
		return b != nil
	})
}

// identityPatterns match the identities of a gateway's clients. In each, * matches
// any text. A pattern that begins with ! excludes, wherever it is in the list.
type identityPatterns []string

// AllowsSubject reports whether a token's subject is among the block's subjects, or the block lists none.
func (t ClientToken) AllowsSubject(subject string) bool {
	identities := []string{subject}
	return t.subjects == nil || subject != "" && t.subjects.includes(identities) && !t.subjects.excludes(identities)
}

func (p identityPatterns) includes(identities []string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool {
		return !isException(pattern) && slices.ContainsFunc(identities, glob.New(pattern).Match)
	})
}

// excludes ignores case, because a restriction matches broadly.
func (p identityPatterns) excludes(identities []string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool {
		return isException(pattern) && slices.ContainsFunc(identities, func(identity string) bool {
			return glob.New(foldName(pattern[1:])).Match(foldName(identity))
		})
	})
}

// readIdentityPatterns refuses an exception that excludes nobody, because a typo there would let a client in.
func (f *fileLoader) readIdentityPatterns(v hclfile.Value) []string {
	items := v.RawList()
	patterns := texts(items)
	for _, item := range items {
		excluded, negated := strings.CutPrefix(item.Text, "!")
		switch {
		case !negated:
		case excluded == "" || excluded[0] == ' ' || excluded[0] == '!':
			f.Fail(item.Line, fmt.Sprintf(`%.100q: write the pattern right after one "!"`, item.Text))
		case !slices.ContainsFunc(patterns, func(p string) bool {
			return !isException(p) && glob.New(foldName(p)).Overlaps(glob.New(foldName(excluded)))
		}):
			f.Fail(item.Line, fmt.Sprintf("%.100q excludes nobody, as no other pattern in this list matches it", item.Text))
		}
	}
	return patterns
}
