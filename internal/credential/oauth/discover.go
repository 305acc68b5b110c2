package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// metadata describes an authorization server, as in RFC 8414.
type metadata struct {
	Issuer           string   `json:"issuer"`
	Authorization    string   `json:"authorization_endpoint"`
	Token            string   `json:"token_endpoint"`
	Device           string   `json:"device_authorization_endpoint"`
	Revocation       string   `json:"revocation_endpoint"`
	Registration     string   `json:"registration_endpoint"`
	AuthMethods      []string `json:"token_endpoint_auth_methods_supported"`
	ChallengeMethods []string `json:"code_challenge_methods_supported"`
	SendsIssuer      bool     `json:"authorization_response_iss_parameter_supported"`
}

// A provider describes the authorization server, from the policy and from discovery together.
type provider struct {
	server
	metadata
	scopes []string // the scopes to request
}

var errNoMetadata = errors.New("publishes no OAuth metadata")

func (c *Client) discover(ctx context.Context) (*provider, error) {
	p := &provider{server: server{ClientID: c.ClientID, Resource: c.Resource}, scopes: c.Scopes}
	issuer := c.Issuer
	if c.resourceNamesIssuer() {
		resource, err := c.discoverResource(ctx)
		if err != nil {
			return nil, err
		}
		issuer, p.Resource = resource.Issuers[0], resource.Resource
		if p.scopes == nil {
			p.scopes = resource.Scopes
		}
	}
	if issuer != "" {
		if err := c.discoverIssuer(ctx, issuer, &p.metadata); err != nil {
			return nil, err
		}
	}
	p.TokenURL, p.RevocationURL = cmp.Or(c.TokenURL, p.Token), cmp.Or(c.RevocationURL, p.Revocation)
	p.Authorization, p.Device = cmp.Or(c.AuthorizationURL, p.Authorization), cmp.Or(c.DeviceURL, p.Device)
	p.SecretInBody = c.ClientAuth == "post" ||
		c.ClientAuth == "" && slices.Contains(p.AuthMethods, "client_secret_post") && !slices.Contains(p.AuthMethods, "client_secret_basic")
	if p.TokenURL == "" {
		return nil, lacks(issuer, "token_url")
	}
	return p, nil
}

func (c *Client) resourceNamesIssuer() bool { return c.Issuer == "" && c.TokenURL == "" }

func lacks(issuer, key string) error {
	return fmt.Errorf("the metadata of %s lacks an endpoint; set %s in the oauth block", hostOf(issuer), key)
}

// discoverIssuer fetches the metadata from the well-known URLs of RFC 8414 and OpenID Connect, in the order that MCP
// prescribes.
func (c *Client) discoverIssuer(ctx context.Context, issuer string, m *metadata) error {
	origin, path := splitOrigin(issuer)
	places := slices.Compact([]string{
		origin + "/.well-known/oauth-authorization-server" + path,
		origin + "/.well-known/openid-configuration" + path,
		origin + path + "/.well-known/openid-configuration",
	})
	found, err := firstDocument(ctx, c.places.Client, places, func(m *metadata) bool { return m.Issuer != "" })
	if err != nil {
		return err
	}
	if *m = *found; !sameIdentifier(m.Issuer, issuer) && !isEntraTenantOf(m.Issuer, c.Issuer) {
		return fmt.Errorf("the metadata at %s is that of another issuer; check issuer, or give token_url in its place", hostOf(issuer))
	}
	return checkNamed(issuer, m.Authorization, m.Token, m.Device, m.Revocation, m.Registration)
}

// firstDocument returns the first valid JSON document at one of places. It skips URLs that serve something else, such
// as a site's front page.
func firstDocument[T any](ctx context.Context, client *http.Client, places []string, valid func(*T) bool) (*T, error) {
	for _, place := range places {
		r, err := http.NewRequestWithContext(ctx, http.MethodGet, place, nil)
		if err != nil {
			return nil, sanitize(place, err)
		}
		document := new(T)
		err = fetchJSON(client, r, document)
		if e, ok := errors.AsType[*serverError](err); ok && e.temporary() {
			return nil, err
		} else if err == nil && valid(document) {
			return document, nil
		}
	}
	return nil, fmt.Errorf("%s %w", hostOf(places[0]), errNoMetadata)
}

// splitOrigin splits a URL that has already been validated. The path has no final slash.
func splitOrigin(text string) (origin, path string) {
	u, _ := url.Parse(text)
	return u.Scheme + "://" + u.Host, strings.TrimSuffix(u.EscapedPath(), "/")
}

// sameIdentifier ignores a final slash, because both spellings have their metadata at the same URL.
func sameIdentifier(a, b string) bool {
	return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/")
}

// checkNamed validates URLs that the server at by has supplied, before they are dialled, printed or opened in a
// browser. They must use https, and only a server on the loopback may name the loopback.
func checkNamed(by string, named ...string) error {
	_, local := classify(by)
	for _, text := range named {
		if safe, loopback := classify(text); text != "" && (!safe || loopback && !local) {
			return fmt.Errorf("%s names a URL that is not https, or is on this machine", hostOf(by))
		}
	}
	return nil
}

func classify(text string) (safe, loopback bool) {
	u, err := url.Parse(text)
	if err != nil || u.User != nil || !isVisibleASCII(text) {
		return false, false
	}
	host, err := policy.ParseHost(u.Hostname())
	addr := host.Addr().Unmap()
	plainly := addr.IsLoopback() || host.String() == "localhost"
	return err == nil && (u.Scheme == "https" || u.Scheme == "http" && plainly), plainly || strings.HasSuffix(host.String(), ".localhost") || addr.IsUnspecified()
}

// isVisibleASCII reports whether text is not empty and has only visible ASCII, which is safe in a terminal and in a
// header.
func isVisibleASCII(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}
