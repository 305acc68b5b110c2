package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/oauth2"
)

// codeFlow is the authorization code grant with PKCE, for a native application as in RFC 8252.
func (c *Client) codeFlow(ctx context.Context, p *provider, clientSecret string, show func(Prompt)) (*oauth2.Token, error) {
	if p.Authorization == "" {
		return nil, lacks(p.Issuer, "authorization_url")
	}
	// Many servers support PKCE without advertising it, but MCP requires that they do advertise it.
	if !slices.Contains(p.ChallengeMethods, "S256") && (p.ChallengeMethods != nil || c.resourceNamesIssuer()) {
		return nil, fmt.Errorf("%s does not offer PKCE with S256, without which a stolen code would be a log-in", hostOf(p.Issuer))
	}
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	back, err := listen(c.RedirectURL, state)
	if err != nil {
		return nil, err
	}
	defer back.close()
	if err := c.register(ctx, p, "authorization_code", back.url); err != nil {
		return nil, err
	}

	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(verifier)}
	if slices.Contains(p.scopes, "offline_access") {
		// OpenID Connect ignores offline_access without this. The policy's params are added later, and override it.
		options = append(options, oauth2.SetAuthURLParam("prompt", "consent"))
	}
	for key, values := range c.firstForm(p) {
		options = append(options, oauth2.SetAuthURLParam(key, values[0]))
	}
	page, _, _ := strings.Cut(p.Authorization, "#")
	config := oauth2.Config{ClientID: p.ClientID, RedirectURL: back.url, Endpoint: oauth2.Endpoint{AuthURL: page}}
	show(Prompt{URL: config.AuthCodeURL(state, options...)})

	var answer url.Values
	select {
	case answer = <-back.answer:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch {
	case p.Issuer != "" && (p.SendsIssuer || answer.Has("iss")) && answer.Get("iss") != p.Issuer:
		// RFC 9207: another server's code must not go to this one's token endpoint.
		return nil, fmt.Errorf("the browser's answer does not name %s as its issuer", hostOf(p.Issuer))
	case answer.Has("error"):
		return nil, fmt.Errorf("%s refused the log-in (%s)", hostOf(page), cmp.Or(standardCode(answer.Get("error")), "with no standard error code"))
	case answer.Get("code") == "":
		return nil, errors.New("the browser came back with no code")
	}
	return c.connect(p.server, clientSecret).token(ctx, url.Values{
		"grant_type": {"authorization_code"}, "code": {answer.Get("code")}, "redirect_uri": {back.url}, "code_verifier": {verifier},
	})
}
