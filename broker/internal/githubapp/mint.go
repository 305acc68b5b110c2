// Package githubapp gets a GitHub App's installation tokens.
package githubapp

import (
	"bytes"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/broker/internal/issuer"
	"github.com/postern/postern/internal/credential/jwt"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// A Token is an installation token.
type Token struct {
	secret.Value
	Life time.Duration
	// Excess lists "repositories" or "permissions" if the token has more of them than was asked for.
	Excess []string
}

// Mint gets a new installation token. Its errors contain no secret and no text from GitHub.
func Mint(client *http.Client, app *policy.GitHubApp, privateKey secret.Value) (Token, error) {
	proof, err := signJWT(app.AppID, privateKey)
	if err != nil {
		return Token{}, err
	}
	s := session{client, app, proof}
	id := app.InstallationID
	if id == "" {
		// Look the id up each time, because an app that is reinstalled gets a new one.
		var found struct{ ID uint64 }
		if _, err := s.call(http.MethodGet, "/repos/"+app.Repositories[0]+"/installation", nil, &found); err != nil {
			return Token{}, err
		}
		id = strconv.FormatUint(found.ID, 10)
	}

	var names []string
	for _, repository := range app.Repositories {
		_, name, _ := strings.Cut(repository, "/")
		names = append(names, name)
	}
	asked, err := json.Marshal(map[string]any{"repositories": names, "permissions": app.Permissions})
	if err != nil {
		return Token{}, err
	}
	var g grant
	reply, err := s.call(http.MethodPost, "/app/installations/"+id+"/access_tokens", asked, &g)
	if err != nil {
		return Token{}, err
	}
	life := reply.Until(g.ExpiresAt)
	if g.Token == "" || !httpguts.ValidHeaderFieldValue(g.Token) || life <= 0 {
		return Token{}, fmt.Errorf("%s gave no token that can be used", app.APIURL)
	}
	return Token{secret.NewValue(g.Token), life, g.excess(app)}, nil
}

// signJWT returns the app's proof of identity. It stays within GitHub's maximum of ten minutes, with room for a clock
// that is off in either direction.
func signJWT(appID string, privateKey secret.Value) (secret.Value, error) {
	now := time.Now()
	claims := map[string]any{"iss": appID, "iat": now.Add(-time.Minute).Unix(), "exp": now.Add(8 * time.Minute).Unix()}
	if n, err := strconv.ParseUint(appID, 10, 64); err == nil {
		claims["iss"] = n
	}
	// A key in an environment variable often has \n for its line ends.
	if key, ok := jwt.ParseKey(strings.ReplaceAll(privateKey.Reveal(), `\n`, "\n")).(*rsa.PrivateKey); ok {
		if signed, err := jwt.Sign(claims, key, ""); err == nil {
			return secret.NewValue(signed), nil
		}
	}
	return secret.Value{}, errors.New("its private_key is not an unencrypted RSA key in PEM; use the file that GitHub gave you")
}

// A session calls GitHub's API as the app itself, authenticated by a JWT.
type session struct {
	client *http.Client
	app    *policy.GitHubApp
	jwt    secret.Value
}

func (s session) call(method, path string, body []byte, result any) (reply issuer.Reply, err error) {
	r, err := http.NewRequest(method, s.app.APIURL+path, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	r.Header = http.Header{
		"Authorization": {"Bearer " + s.jwt.Reveal()}, "User-Agent": {"postern"},
		"Accept": {"application/vnd.github+json"}, "Content-Type": {"application/json"},
	}
	switch reply, err = issuer.Ask(s.client, r); {
	case err != nil:
	case reply.Status != http.StatusOK && reply.Status != http.StatusCreated:
		err = fmt.Errorf("%s answered %d%s", r.URL.Host, reply.Status, s.advice(reply.Status))
	case json.Unmarshal(reply.Body, result) != nil:
		err = fmt.Errorf("%s did not answer as GitHub's API does; check api_url", r.URL.Host)
	}
	return reply, err
}

func (s session) advice(status int) string {
	switch status {
	case http.StatusUnauthorized:
		return "; check app_id, private_key and this machine's clock"
	case http.StatusForbidden:
		return "; the installation may be suspended, or over its rate limit"
	case http.StatusNotFound:
		return "; install the app on " + s.app.Repositories[0] + ", and check api_url and installation_id"
	case http.StatusMovedPermanently:
		return "; " + s.app.Repositories[0] + " may have a new name"
	case http.StatusUnprocessableEntity:
		return "; the installation lacks one of the repositories or permissions"
	}
	return ""
}

// A grant is GitHub's reply to a request for a token.
type grant struct {
	Token        string
	ExpiresAt    time.Time `json:"expires_at"`
	Permissions  map[string]string
	Selection    string `json:"repository_selection"`
	Repositories []struct {
		FullName string `json:"full_name"`
	}
}

func (g grant) excess(app *policy.GitHubApp) []string {
	var kinds []string
	wider := g.Selection == "all"
	for _, got := range g.Repositories {
		wider = wider || !slices.ContainsFunc(app.Repositories, func(asked string) bool { return strings.EqualFold(asked, got.FullName) })
	}
	if wider {
		kinds = append(kinds, "repositories")
	}
	levels := []string{"", "read", "write", "admin"}
	for name, level := range g.Permissions {
		// Every token may read metadata.
		if got := slices.Index(levels, level); (got < 0 || got > slices.Index(levels, app.Permissions[name])) && (name != "metadata" || level != "read") {
			return append(kinds, "permissions")
		}
	}
	return kinds
}
