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

// A roster is who is served under one policy. It does not change.
type roster struct {
	clients []*policy.Client
	tenants map[string]*tenant // lacks a client that could not be started
	uids    map[string]uint32
	roots   map[string]*x509.CertPool // by their PEM; "" is the gateway's own CA
	keys    map[oidc.Source]*oidc.Keys
}

func (g *Gateway) newRoster(p *policy.Policy, before *roster) (r *roster, problems []error) {
	r = &roster{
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
		if err := g.employ(c, r, before); err != nil {
			problems = append(problems, fmt.Errorf("client %s is not served: %w", c.Name, err))
		}
	}
	return r, problems
}

// employ keeps a client's proxy, and its issuers' keys, from the roster before.
func (g *Gateway) employ(c *policy.Client, r, before *roster) error {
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
		t.follow(c)
		r.tenants[c.Name] = t
		return nil
	}
	t, err := g.newTenant(c)
	if err == nil {
		r.tenants[c.Name] = t
	}
	return err
}

// A proof is what a connection has shown.
type proof struct {
	at     time.Time
	uid    *uint32
	chain  []*x509.Certificate // whose key it has
	token  string
	signed []oidc.Source // whose keys are known to have signed the token
}

// An identity is the one client that a proof fits.
type identity struct {
	proof
	by     *roster
	tenant *tenant
	until  time.Time // zero if it has no end
}

// A stranger is why a proof is nobody's.
type stranger struct {
	told   string // to the client
	detail string // for the log alone
}

func (s stranger) Error() string { return s.told }

// identify wants a token to be good if there is one, and all that is shown to fit one client.
func (r *roster) identify(ctx context.Context, p proof) (id identity, err error) {
	id.proof, id.by = p, r
	var fitting []string
	var shown []string
	if p.uid != nil {
		shown = append(shown, fmt.Sprintf("the uid %d", *p.uid))
		for _, c := range r.clients {
			if slices.ContainsFunc(c.Users, func(name string) bool { uid, known := r.uids[name]; return known && uid == *p.uid }) {
				fitting = append(fitting, c.Name)
			}
		}
	}
	if len(p.chain) > 0 {
		names, what := r.byCertificate(p)
		if fitting, shown = append(fitting, names...), append(shown, what); names != nil {
			id.until = p.chain[0].NotAfter
		}
	}
	if p.token != "" {
		names, what, err := r.byToken(ctx, &id)
		if err != nil {
			return id, err
		}
		fitting, shown = append(fitting, names...), append(shown, what)
	}
	slices.Sort(fitting)
	switch fitting = slices.Compact(fitting); {
	case shown == nil:
		return id, stranger{told: "the gateway needs a client certificate, or a token in Proxy-Authorization"}
	case len(fitting) == 0:
		return id, stranger{told: "no client block matches " + strings.Join(shown, " or ")}
	case len(fitting) > 1:
		return id, stranger{"more than one client block matches " + strings.Join(shown, " and "), strings.Join(fitting, ", ")}
	}
	if id.tenant = r.tenants[fitting[0]]; id.tenant == nil {
		return id, stranger{told: "the gateway could not start client " + fitting[0]}
	}
	return id, nil
}

func (r *roster) byCertificate(p proof) (fitting []string, what string) {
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
			fitting = append(fitting, c.Name)
		}
	}
	return fitting, fmt.Sprintf("the certificate of %.150q", strings.Join(slices.Concat(names, uris), ", "))
}

// byToken believes a claim only for a block whose own keys have signed it.
func (r *roster) byToken(ctx context.Context, id *identity) (fitting []string, what string, err error) {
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
				fitting = append(fitting, c.Name)
			}
		}
	}
	if down, ok := errors.AsType[*oidc.UnavailableError](failure); ok && fitting == nil {
		return nil, "", stranger{down.Error(), down.Cause.Error()}
	} else if id.signed == nil {
		return nil, "", failure
	}
	if end := token.Expires(); id.until.IsZero() || end.Before(id.until) {
		id.until = end
	}
	return fitting, fmt.Sprintf("the token of %.150q", token.Subject()), token.CheckTime(id.at)
}
