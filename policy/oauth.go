package policy

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/policy/internal/hclfile"
)

// OAuth is a credential's oauth block. A key that the policy leaves out has its zero value.
type OAuth struct {
	Grant Grant

	// A URL that is set overrides the one in the issuer's metadata. If neither Issuer nor TokenURL is set,
	// the issuer is discovered from Resource.
	Issuer, TokenURL, AuthorizationURL, DeviceURL, RevocationURL string
	RedirectURL                                                  string

	ClientID     string // If ClientID is empty, logging in registers a new client.
	ClientSecret *SecretSource
	ClientAuth   string // ClientAuth is "basic" or "post".

	Scopes             []string
	Resource, Audience string
	Params             map[string]string // Params are added to the grant's first request.

	PrivateKey     *SecretSource // PrivateKey is set for JWTBearer.
	KeyID, Subject string

	SubjectToken     *SecretSource // SubjectToken is set for TokenExchange.
	SubjectTokenType string
}

// A Grant is an OAuth grant type.
type Grant string

// These are the values of the grant key.
const (
	ClientCredentials Grant = "client_credentials"
	AuthorizationCode Grant = "authorization_code"
	DeviceCode        Grant = "device_code"
	JWTBearer         Grant = "jwt_bearer"
	TokenExchange     Grant = "token_exchange"
)

// NeedsLogin reports whether a person must approve the grant.
func (g Grant) NeedsLogin() bool { return g == AuthorizationCode || g == DeviceCode }

// Destinations lists everything that decides where the credential can be sent. It is stored with tokens, so
// its form must not depend on spelling, order or postern's version.
func (c *Credential) Destinations() []string {
	var list []string
	for set, prefix := range map[*hostSet]string{&c.Rule.hosts: "", &c.Rule.except: "except "} {
		for _, e := range set.entries {
			host := map[form]string{formBelow: "*.", formDomain: ".", formAll: "*"}[e.form] + e.name
			if e.form == formAddress {
				host = e.prefix().String()
			}
			port := cmp.Or(map[ports]string{webPorts: "web", allPorts: "*"}[e.ports], fmt.Sprint(e.ports))
			list = append(list, prefix+host+":"+port)
		}
	}
	for _, prefix := range c.Rule.addresses {
		list = append(list, "at "+prefix.String())
	}
	if c.insecure {
		list = append(list, "insecure")
	}
	slices.Sort(list)
	return slices.Compact(list)
}

const foreignRefreshToken = `postern takes no refresh token from elsewhere, since using it can sign out the program that holds it; ` +
	`use grant = "authorization_code" or "device_code" with postern login, or ask that program for its access token with secret = command(…)`

func (f *fileLoader) readOAuth(c *Credential, b *hclfile.Block) {
	o := &OAuth{}
	c.OAuth = o
	grant, refresh := b.Get("grant"), b.Get("refresh_token")
	if refresh.Present() || grant.Text() == "refresh_token" {
		b.Fail(foreignRefreshToken)
		return
	}
	o.Grant = Grant(grant.Choice(string(ClientCredentials), string(AuthorizationCode), string(DeviceCode), string(JWTBearer), string(TokenExchange)))
	only := func(key string, grants ...Grant) hclfile.Value {
		v := b.Get(key)
		if v.Present() && o.Grant != "" && !slices.Contains(grants, o.Grant) {
			v.Fail(fmt.Sprintf("%s has no use in the grant %s; remove it", key, o.Grant))
		}
		return v
	}

	issuer := b.Get("issuer")
	if o.Issuer = readOAuthURL(issuer); strings.Contains(o.Issuer, "?") || strings.Contains(o.Issuer, "/.well-known/") {
		issuer.Fail("give the issuer itself, with no query and no /.well-known/ part")
	}
	o.TokenURL = readOAuthURL(b.Get("token_url"))
	o.AuthorizationURL = readOAuthURL(only("authorization_url", AuthorizationCode))
	o.DeviceURL = readOAuthURL(only("device_url", DeviceCode))
	o.RevocationURL = readOAuthURL(b.Get("revocation_url"))
	o.RedirectURL = readRedirectURL(only("redirect_url", AuthorizationCode))
	o.ClientID, o.ClientSecret = b.Get("client_id").Text(), f.readOptionalSource(c, b.Get("client_secret"))
	o.ClientAuth = b.Get("client_auth").Choice("basic", "post")
	o.Scopes = f.readOAuthScopes(b.Get("scopes"))
	if resource := b.Get("resource"); o.Issuer == "" && o.TokenURL == "" {
		o.Resource = readOAuthURL(resource)
	} else if o.Resource = resource.Text(); o.Resource != "" {
		if u, err := url.Parse(o.Resource); err != nil || !u.IsAbs() || strings.Contains(o.Resource, "#") {
			resource.Fail(`resource is an absolute URI with no fragment, as in "https://api.example.com/"`)
		}
	}
	o.Audience, o.Params = b.Get("audience").Text(), f.readOAuthParams(b.Get("params"))
	o.PrivateKey = f.readOptionalSource(c, only("private_key", JWTBearer))
	o.KeyID, o.Subject = only("key_id", JWTBearer).Text(), only("subject", JWTBearer).Text()
	o.SubjectToken = f.readOptionalSource(c, only("subject_token", TokenExchange))
	tokenType := only("subject_token_type", TokenExchange)
	if o.SubjectTokenType = tokenType.Text(); strings.HasSuffix(o.SubjectTokenType, "refresh_token") {
		tokenType.Fail(foreignRefreshToken)
	}
	c.sends = o.describe()

	// Report a missing key only if no key is misspelled, since that would be the real cause.
	if !b.Finish() {
		return
	}
	if !grant.Present() {
		b.Fail(`oauth needs a grant, such as grant = "client_credentials" or "authorization_code"`)
	} else if lack := o.missing(func(key string) bool { return b.Get(key).Present() }); o.Grant != "" && lack != "" {
		b.Fail(lack)
	}
}

// missing returns a message about the keys that the block still needs, or "".
func (o *OAuth) missing(has func(key string) bool) string {
	named := has("issuer") || has("token_url")
	switch {
	case !named && !o.Grant.NeedsLogin():
		return "oauth needs token_url or issuer"
	case !named && !has("resource"):
		return "oauth needs issuer or token_url, or for an MCP server resource"
	case !named && (has("client_secret") || has("authorization_url") || has("device_url")):
		return "with resource alone, that server chooses where secrets and codes go; add issuer or token_url"
	case has("client_auth") && !has("client_secret"):
		return "client_auth says how client_secret is sent; add that, or remove client_auth"
	case has("client_secret") && !has("client_id"):
		return "client_secret needs client_id"
	}
	needs := map[Grant][]string{ClientCredentials: {"client_secret"}, JWTBearer: {"private_key"}, TokenExchange: {"subject_token"}}
	if has("token_url") && !has("issuer") {
		needs[AuthorizationCode], needs[DeviceCode] = []string{"authorization_url", "client_id"}, []string{"device_url", "client_id"}
	}
	if missing := slices.DeleteFunc(needs[o.Grant], has); len(missing) > 0 {
		return fmt.Sprintf("the grant %s needs %s", o.Grant, strings.Join(missing, " and "))
	}
	return ""
}

// describe says in words what is sent. The text goes between "sends" and "to HOSTS".
func (o *OAuth) describe() string {
	endpoint := o.TokenURL
	if endpoint == "" {
		endpoint = "the token endpoint that " + cmp.Or(o.Issuer, o.Resource) + " names"
	}
	var sent []string
	if o.Grant.NeedsLogin() {
		sent = append(sent, "your log-in")
		if page := cmp.Or(o.AuthorizationURL, o.DeviceURL); page != "" {
			sent[0] += " at " + page
		} else if o.Issuer != "" && o.TokenURL != "" {
			sent[0] += " at " + o.Issuer
		}
	}
	if o.PrivateKey != nil {
		sent = append(sent, "a JWT signed with "+o.PrivateKey.String())
	}
	for _, s := range present(o.SubjectToken, o.ClientSecret) {
		sent = append(sent, "the secret "+s.String())
	}
	if o.RevocationURL != "" {
		endpoint += " (and at log-out to " + o.RevocationURL + ")"
	} else if o.Issuer != "" && o.TokenURL != "" {
		endpoint += " (and at log-out to where " + o.Issuer + " says)"
	}
	token := "a token with the scopes that the server chooses"
	if o.Scopes != nil {
		token = "a token with the scopes " + strings.Join(o.Scopes, " ")
	}
	for _, detail := range [][2]string{{" as ", o.Subject}, {" for ", o.Resource}, {" for ", o.Audience}} {
		if detail[1] != "" {
			token += detail[0] + detail[1]
		}
	}
	if o.Params != nil {
		params := url.Values{}
		for key, value := range o.Params {
			params.Set(key, value)
		}
		token += ", asked for with " + params.Encode() + ","
	}
	return fmt.Sprintf("%s to %s, and %s", strings.Join(sent, " and "), endpoint, token)
}

// parseOAuthURL takes an http or https URL with no user or fragment.
func parseOAuthURL(text string) (u *url.URL, loopback, ok bool) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.ContainsAny(text, "# ") {
		return nil, false, false
	}
	t, err := ParseTarget(u.Host, schemePort(u.Scheme))
	return u, t.Host.String() == localhost || t.Host.Addr().IsLoopback(), err == nil
}

func readOAuthURL(v hclfile.Value) string {
	text := v.Text()
	if u, loopback, ok := parseOAuthURL(text); text != "" && (!ok || u.Scheme != "https" && !loopback) {
		v.Fail(`give an https URL with no user or fragment, as in "https://auth.example.com/token"; http is for the loopback only`)
	}
	return text
}

func readRedirectURL(v hclfile.Value) string {
	text := v.Text()
	if u, loopback, ok := parseOAuthURL(text); text != "" && (!ok || !loopback || u.Scheme != "http" || u.Port() == "") {
		v.Fail(`redirect_url is where postern login listens: http, the loopback and a port, as in "http://localhost:8976/callback"`)
	}
	return text
}

func (f *fileLoader) readOAuthScopes(v hclfile.Value) []string {
	var scopes []string
	for _, item := range v.List() {
		// RFC 6749, section 3.3.
		if strings.ContainsFunc(item.Text, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }) {
			f.Fail(item.Line, `a scope is one word of ASCII; give each apart, as in ["read", "write"]`)
		} else if !slices.Contains(scopes, item.Text) {
			scopes = append(scopes, item.Text)
		}
	}
	return scopes
}

func (f *fileLoader) readOAuthParams(v hclfile.Value) map[string]string {
	// Setting one of these could undo a check, hide a scope from the trust prompt, or put a secret in the
	// policy.
	own := strings.Fields(`grant_type response_type response_mode client_id client_secret client_assertion scope resource audience
		redirect_uri state code code_challenge code_challenge_method code_verifier device_code refresh_token
		assertion subject_token subject_token_type actor_token password request request_uri`)
	var params map[string]string
	for _, pair := range v.Pairs() {
		switch {
		case slices.Contains(own, strings.ToLower(pair.Key)):
			f.Fail(pair.Line, fmt.Sprintf("params can't set %s, which is a secret or is postern's to set", pair.Key))
		case params == nil:
			params = map[string]string{pair.Key: pair.Text}
		default:
			params[pair.Key] = pair.Text
		}
	}
	return params
}
