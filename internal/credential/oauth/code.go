package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/internal/util/platform"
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
	if slices.Contains(p.scopes, "offline_access") && !isEntra(p.Authorization) {
		// OpenID Connect ignores offline_access without this. Entra doesn't, and would demand an admin in a tenant
		// that forbids user consent. The policy's params are added later, and override it.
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
	case p.Issuer != "" && (p.SendsIssuer || answer.Has("iss")) && answer.Get("iss") != p.Issuer && !isEntraTenantOf(answer.Get("iss"), p.Issuer):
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

// A callback is the loopback HTTP server to which the browser is redirected after the log-in.
type callback struct {
	url    string
	answer chan url.Values // receives the first query with the right state

	path, state string
	server      http.Server
}

// listen starts a callback server at redirectURL, or on any free port if that is empty.
func listen(redirectURL, state string) (*callback, error) {
	u, err := url.Parse(cmp.Or(redirectURL, "http://127.0.0.1:0/callback"))
	if err != nil {
		return nil, err
	}
	c := &callback{url: redirectURL, answer: make(chan url.Values, 1), path: cmp.Or(u.Path, "/"), state: state}
	c.server.Handler, c.server.ReadHeaderTimeout = c, time.Minute
	hosts := []string{u.Hostname()}
	if net.ParseIP(hosts[0]) == nil {
		// A browser may resolve localhost to either address, so take both before another program can.
		hosts = []string{"127.0.0.1", "::1"}
	}
	for i, host := range hosts {
		l, err := net.Listen("tcp", net.JoinHostPort(host, u.Port()))
		if err != nil && i > 0 && !errors.Is(err, platform.EADDRINUSE) {
			break // the machine has no IPv6
		} else if err != nil {
			c.close()
			return nil, fmt.Errorf("can't wait for the browser: %w", err)
		}
		c.url = cmp.Or(c.url, "http://"+l.Addr().String()+c.path)
		go func() { _ = c.server.Serve(peer.OwnUserOnly(l)) }()
	}
	return c, nil
}

func (c *callback) close() { c.server.Close() }

// ServeHTTP ignores a request without the right state, because any page in the browser can send one here.
func (c *callback) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if r.URL.Path != c.path || subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(c.state)) != 1 {
		http.Error(w, "This is not the log-in that postern is waiting for.", http.StatusBadRequest)
		return
	}
	const page = "postern has the answer. Close this page, and see the terminal for the outcome.\n"
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	// Send the whole page first, because the server is closed as soon as the answer is received.
	w.Header().Set("Content-Length", strconv.Itoa(len(page)))
	_, _ = io.WriteString(w, page)
	_ = http.NewResponseController(w).Flush()
	select {
	case c.answer <- query:
	default:
	}
}
