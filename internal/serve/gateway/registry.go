package gateway

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/serve/oidc"
	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/policy"
)

// A registry is an immutable snapshot of the clients that one policy serves, with what is needed to identify
// them.
type registry struct {
	clients []*policy.Client
	tenants map[string]*tenant // by name; lacks any client that could not be started
	uids    map[string]uint32
	roots   map[string]*x509.CertPool // by their PEM text; "" is the gateway's own CA
	keys    map[oidc.Source]*oidc.Keys
}

func (g *Gateway) newRegistry(p *policy.Policy, before *registry) (r *registry, problems []error) {
	r = &registry{
		clients: p.Clients(), tenants: map[string]*tenant{}, uids: map[string]uint32{},
		roots: map[string]*x509.CertPool{"": x509.NewCertPool()}, keys: map[oidc.Source]*oidc.Keys{},
	}
	if g.config.Root != nil {
		r.roots[""].AddCert(g.config.Root)
	}
	for _, c := range r.clients {
		for _, name := range c.Users {
			if uid, ok := peer.UID(name); ok {
				r.uids[name] = uid
			} else {
				problems = append(problems, fmt.Errorf("%s: /etc/passwd has no user %q; give the uid instead", c.At, name))
			}
		}
		for _, certificate := range c.Certificates {
			if r.roots[certificate.Roots] == nil {
				r.roots[certificate.Roots] = x509.NewCertPool()
				r.roots[certificate.Roots].AppendCertsFromPEM([]byte(certificate.Roots))
			}
		}
		if err := g.addTenant(c, r, before); err != nil {
			problems = append(problems, fmt.Errorf("client %s is not served: %w", c.Name, err))
		}
	}
	return r, problems
}

// addTenant adds the client c to r. It reuses the client's tenant and its issuers' keys from before, so that
// a reload interrupts nothing.
func (g *Gateway) addTenant(c *policy.Client, r, before *registry) error {
	if err := g.config.Check(c); err != nil {
		return err
	}
	for _, token := range c.Tokens {
		source := oidc.SourceOf(token)
		if keys := before.keys[source]; keys != nil {
			r.keys[source] = keys
		} else if r.keys[source] == nil {
			r.keys[source] = oidc.NewKeys(token, g.config.Places)
		}
	}
	if t := before.tenants[c.Name]; t != nil {
		t.update(c)
		r.tenants[c.Name] = t
		return nil
	}
	t, err := g.newTenant(c)
	if err == nil {
		r.tenants[c.Name] = t
	}
	return err
}

// A proof is what a connection has shown in order to authenticate.
type proof struct {
	at     time.Time
	uid    *uint32
	chain  []*x509.Certificate // the client has proved that it holds the first one's key
	token  string
	signed []oidc.Source // the key sets that are known to have signed the token
}

// An identity is a proof, with the one client that it matches.
type identity struct {
	proof
	by     *registry // that identified it
	tenant *tenant
	until  time.Time // zero if it never expires
}

// An authError says why a proof matches no single client.
type authError struct {
	public string // the client is told this
	detail string // only the log gets this
}

func (e authError) Error() string { return e.public }

// identify returns the client that p matches. A token, if there is one, must be valid, and the user,
// certificate and token together must match exactly one client.
func (r *registry) identify(ctx context.Context, p proof) (id identity, err error) {
	id.proof, id.by = p, r
	var matching, shown []string
	if p.uid != nil {
		shown = append(shown, fmt.Sprintf("the uid %d", *p.uid))
		for _, c := range r.clients {
			if slices.ContainsFunc(c.Users, func(name string) bool { uid, known := r.uids[name]; return known && uid == *p.uid }) {
				matching = append(matching, c.Name)
			}
		}
	}
	if len(p.chain) > 0 {
		names, what := r.byCertificate(p)
		if matching, shown = append(matching, names...), append(shown, what); names != nil {
			id.until = p.chain[0].NotAfter
		}
	}
	if p.token != "" {
		names, what, err := r.byToken(ctx, &id)
		if err != nil {
			return id, err
		}
		matching, shown = append(matching, names...), append(shown, what)
	}
	slices.Sort(matching)
	switch matching = slices.Compact(matching); {
	case shown == nil:
		return id, authError{public: "the gateway needs a client certificate, or a token in Proxy-Authorization"}
	case len(matching) == 0:
		return id, authError{public: "no client block matches " + strings.Join(shown, " or ")}
	case len(matching) > 1:
		return id, authError{"more than one client block matches " + strings.Join(shown, " and "), strings.Join(matching, ", ")}
	}
	if id.tenant = r.tenants[matching[0]]; id.tenant == nil {
		return id, authError{public: "the gateway could not start client " + matching[0]}
	}
	return id, nil
}

// byCertificate returns the clients that p's certificate matches, and a description of it for messages.
func (r *registry) byCertificate(p proof) (matching []string, what string) {
	leaf, options := p.chain[0], x509.VerifyOptions{
		Intermediates: x509.NewCertPool(), CurrentTime: p.at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, c := range p.chain[1:] {
		options.Intermediates.AddCert(c)
	}
	issued := map[string]bool{}
	for text, pool := range r.roots {
		options.Roots = pool
		if _, err := leaf.Verify(options); err == nil && !leaf.IsCA {
			issued[text] = true
		}
	}
	if p.at.After(leaf.NotAfter) {
		return nil, "a certificate that has expired"
	} else if len(issued) == 0 {
		return nil, "a certificate that no known CA has issued for a client"
	}
	names := slices.DeleteFunc(append([]string{leaf.Subject.CommonName}, leaf.DNSNames...), func(name string) bool { return name == "" })
	var uris []string
	for _, u := range leaf.URIs {
		uris = append(uris, u.String())
	}
	for _, c := range r.clients {
		if slices.ContainsFunc(c.Certificates, func(want policy.ClientCertificate) bool {
			return issued[want.Roots] && want.Fits(names, uris)
		}) {
			matching = append(matching, c.Name)
		}
	}
	return matching, fmt.Sprintf("the certificate of %.150q", strings.Join(slices.Concat(names, uris), ", "))
}

// byToken trusts the token's claims only for a client block whose own keys have signed it.
func (r *registry) byToken(ctx context.Context, id *identity) (matching []string, what string, err error) {
	token, err := oidc.Parse(id.token)
	if err != nil {
		return nil, "", err
	}
	verdicts := map[oidc.Source]error{}
	for _, source := range id.signed {
		verdicts[source] = nil
	}
	id.signed = nil
	failure := errors.New("no client block has the token's issuer and audience")
	for _, c := range r.clients {
		for _, want := range c.Tokens {
			source := oidc.SourceOf(want)
			if token.Issuer() != want.Issuer || !token.IsFor(want.Audience) || r.keys[source] == nil {
				continue
			}
			if _, known := verdicts[source]; !known {
				verdicts[source] = r.keys[source].Verify(ctx, token)
			}
			if verdicts[source] != nil {
				failure = verdicts[source]
			} else if id.signed = append(id.signed, source); token.Fits(want) {
				matching = append(matching, c.Name)
			}
		}
	}
	if down, ok := errors.AsType[*oidc.UnavailableError](failure); ok && matching == nil {
		return nil, "", authError{down.Error(), down.Cause.Error()}
	} else if id.signed == nil {
		return nil, "", failure
	}
	if end := token.Expires(); id.until.IsZero() || end.Before(id.until) {
		id.until = end
	}
	return matching, fmt.Sprintf("the token of %.150q", token.Subject()), token.CheckTime(id.at)
}
