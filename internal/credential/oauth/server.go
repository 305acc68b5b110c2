package oauth

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const maxAnswer = 1 << 20

// A server records which endpoint issued a token, and to which client. It is stored with the token, so that changed
// metadata can't send a refresh token elsewhere.
type server struct {
	TokenURL      string `json:"token_url"`
	RevocationURL string `json:"revocation_url,omitempty"`
	Resource      string `json:"resource,omitempty"`
	ClientID      string `json:"client_id,omitempty"`
	// RegisteredSecret came from dynamic registration. The policy's own secret is never stored.
	RegisteredSecret string `json:"registered_secret,omitempty"`
	SecretInBody     bool   `json:"secret_in_body,omitempty"`
}

// An endpointClient sends requests to one server's endpoints, with the client's id and secret.
type endpointClient struct {
	server
	secret string
	http   *http.Client
}

func (c *Client) connect(s server, clientSecret string) endpointClient {
	return endpointClient{s, cmp.Or(s.RegisteredSecret, clientSecret), c.places.Client}
}

// style says how the client authenticates. x/oauth2 must not detect that by itself, because it would send a refresh
// token twice.
func (c endpointClient) style() oauth2.AuthStyle {
	if c.secret == "" || c.SecretInBody {
		return oauth2.AuthStyleInParams
	}
	return oauth2.AuthStyleInHeader
}

// context passes the HTTP client to x/oauth2.
func (c endpointClient) context(ctx context.Context) context.Context {
	return context.WithValue(ctx, oauth2.HTTPClient, c.http)
}

// token requests a token with any grant type. It uses clientcredentials for all of them, because no other part of
// x/oauth2 accepts extra parameters, such as the resource in a refresh.
func (c endpointClient) token(ctx context.Context, form url.Values) (*oauth2.Token, error) {
	setIf(form, "resource", c.Resource)
	config := clientcredentials.Config{ClientID: c.ClientID, ClientSecret: c.secret, TokenURL: c.TokenURL, AuthStyle: c.style(), EndpointParams: form}
	token, err := config.Token(c.context(ctx))
	if err != nil {
		return nil, sanitize(c.TokenURL, err)
	}
	return token, nil
}

// post sends a form with the client's authentication, for the endpoints that x/oauth2 does not cover.
func (c endpointClient) post(ctx context.Context, endpoint string, form url.Values, answer any) error {
	if c.style() == oauth2.AuthStyleInParams {
		setIf(form, "client_id", c.ClientID)
		setIf(form, "client_secret", c.secret)
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(form.Encode()))
	if err != nil {
		return sanitize(endpoint, err)
	}
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if c.style() == oauth2.AuthStyleInHeader {
		r.SetBasicAuth(url.QueryEscape(c.ClientID), url.QueryEscape(c.secret))
	}
	return fetchJSON(c.http, r, answer)
}

// fetchJSON sends r and decodes the reply into answer, unless that is nil.
func fetchJSON(client *http.Client, r *http.Request, answer any) error {
	r.Header.Set("Accept", "application/json")
	resp, err := client.Do(r)
	if err != nil {
		return sanitize(r.URL.String(), err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if err != nil {
		return sanitize(r.URL.String(), err)
	}
	var failure struct{ Error string }
	if _ = json.Unmarshal(body, &failure); resp.StatusCode/100 != 2 || failure.Error != "" {
		return refusal(r.URL.String(), resp, failure.Error)
	}
	if answer != nil {
		if err := json.Unmarshal(body, answer); err != nil {
			e := sanitize(r.URL.String(), err)
			e.status = resp.StatusCode
			return e
		}
	}
	return nil
}

func setIf(form url.Values, key, value string) {
	if value != "" {
		form.Set(key, value)
	}
}

// firstForm returns the parameters that the first request of every grant has.
func (c *Client) firstForm(p *provider) url.Values {
	form := url.Values{}
	for key, value := range c.Params {
		form.Set(key, value)
	}
	setIf(form, "scope", strings.Join(p.scopes, " "))
	setIf(form, "resource", p.Resource)
	setIf(form, "audience", c.Audience)
	return form
}

// A serverError describes a failed request without quoting the server.
type serverError struct {
	message string
	status  int    // 0 if no answer could be read
	code    string // a standard OAuth error code, or ""
	wait    time.Duration
}

func (e *serverError) Error() string { return e.message }

// temporary reports whether the same request might succeed later.
func (e *serverError) temporary() bool {
	return e.status == 0 || e.status >= http.StatusInternalServerError || e.status == http.StatusTooManyRequests ||
		e.code == "temporarily_unavailable" || e.code == "server_error"
}

// standardCode returns code if RFC 6749, 7009, 7591, 8628, 8707 or OpenID Connect defines it.
func standardCode(code string) string {
	if slices.Contains(strings.Fields(`invalid_request invalid_client invalid_grant unauthorized_client unsupported_grant_type
		invalid_scope access_denied unsupported_response_type server_error temporarily_unavailable unsupported_token_type
		invalid_redirect_uri invalid_client_metadata expired_token invalid_target invalid_token
		interaction_required login_required consent_required`), code) {
		return code
	}
	return ""
}

func hostOf(endpoint string) string {
	u, err := url.Parse(endpoint)
	if err != nil {
		return "the server"
	}
	return u.Host
}

func refusal(endpoint string, resp *http.Response, code string) *serverError {
	e := &serverError{status: resp.StatusCode, code: standardCode(code)}
	e.message = fmt.Sprintf("%s answered %d (%s)", hostOf(endpoint), e.status, cmp.Or(e.code, "with no standard error code"))
	if e.status/100 == 3 {
		e.message = fmt.Sprintf("%s answered with a redirect, which postern doesn't follow", hostOf(endpoint))
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 31); err == nil {
		e.wait = time.Duration(seconds) * time.Second
	}
	return e
}

// sanitize replaces an error from x/oauth2 or net/http. Both quote what the server sent, which can be a secret.
func sanitize(endpoint string, err error) *serverError {
	if e, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return refusal(endpoint, e.Response, e.ErrorCode)
	}
	what := "gave an answer that is not what OAuth prescribes"
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		what = "has a certificate that can't be verified"
	} else if _, ok := errors.AsType[*net.DNSError](err); ok {
		what = "can't be looked up"
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		what = "can't be reached: " + errno.Error()
	} else if e, ok := errors.AsType[*url.Error](err); ok && e.Timeout() {
		what = "did not answer in time"
	} else if ok {
		what = "can't be reached, or broke off"
	}
	return &serverError{message: hostOf(endpoint) + " " + what}
}
