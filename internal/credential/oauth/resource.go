package oauth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// resourceMetadata describes a protected resource, as in RFC 9728.
type resourceMetadata struct {
	Resource string   `json:"resource"`
	Issuers  []string `json:"authorization_servers"`
	Scopes   []string `json:"scopes_supported"`
}

// discoverResource finds an MCP server's issuer and the scopes that it wants. The result has at least one issuer.
func (c *Client) discoverResource(ctx context.Context) (*resourceMetadata, error) {
	challenge, err := c.challenge(ctx)
	if err != nil {
		return nil, err
	}
	const wellKnown = "/.well-known/oauth-protected-resource"
	origin, path := splitOrigin(c.Resource)
	places := slices.Compact([]string{origin + wellKnown + path, origin + wellKnown})
	named := parameter(challenge, "resource_metadata")
	if err := checkNamed(c.Resource, named); err != nil {
		return nil, err
	} else if named != "" {
		places = []string{named}
	}
	m, err := firstDocument(ctx, c.places.Client, places, func(m *resourceMetadata) bool { return len(m.Issuers) > 0 && m.Issuers[0] != "" })
	switch {
	case errors.Is(err, errNoMetadata) && named == "":
		// In MCP's revision of 2025-03-26, a server is its own issuer.
		m = &resourceMetadata{Resource: c.Resource, Issuers: []string{origin}}
	case err != nil:
		return nil, err
	case !c.isResource(m.Resource):
		// Otherwise this server would get a token that is valid at the other one.
		return nil, fmt.Errorf("the metadata of %s is that of another resource; check resource", hostOf(c.Resource))
	}
	if scope := parameter(challenge, "scope"); scope != "" {
		m.Scopes = strings.Fields(scope)
	}
	return m, checkNamed(c.Resource, m.Issuers[0])
}

// isResource reports whether name is the policy's resource or that resource's origin.
func (c *Client) isResource(name string) bool {
	origin, _ := splitOrigin(c.Resource)
	return sameIdentifier(name, c.Resource) || sameIdentifier(name, origin)
}

// challenge returns the WWW-Authenticate header that the resource sends to a client without a token. It also tries
// POST, which is all that some MCP servers accept.
func (c *Client) challenge(ctx context.Context) (string, error) {
	for _, probe := range [][2]string{{http.MethodGet, ""}, {http.MethodPost, `{"jsonrpc":"2.0","id":1,"method":"ping"}`}} {
		r, err := http.NewRequestWithContext(ctx, probe[0], c.Resource, strings.NewReader(probe[1]))
		if err != nil {
			return "", sanitize(c.Resource, err)
		}
		r.Header.Set("Content-Type", "application/json")
		r.Header.Set("Accept", "application/json, text/event-stream")
		resp, err := c.places.Client.Do(r)
		if err != nil {
			return "", sanitize(c.Resource, err)
		}
		if resp.Body.Close(); resp.StatusCode == http.StatusUnauthorized {
			return strings.Join(resp.Header.Values("WWW-Authenticate"), ", "), nil
		}
	}
	return "", nil
}

// parameter returns the first value that name has in a WWW-Authenticate header.
func parameter(header, name string) string {
	for {
		before, rest, ok := strings.Cut(header, "=")
		if !ok {
			return ""
		}
		before = strings.TrimSpace(before)
		var value string
		value, header = cutValue(strings.TrimSpace(rest))
		if strings.EqualFold(before[strings.LastIndexAny(before, " ,\t")+1:], name) {
			return value
		}
	}
}

// cutValue splits a token or a quoted string off the front of text.
func cutValue(text string) (value, rest string) {
	if !strings.HasPrefix(text, `"`) {
		value, rest, _ = strings.Cut(text, ",")
		return strings.TrimSpace(value), rest
	}
	var b strings.Builder
	for i := 1; i < len(text); i++ {
		if text[i] == '"' {
			return b.String(), text[i+1:]
		} else if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		b.WriteByte(text[i])
	}
	return "", ""
}
