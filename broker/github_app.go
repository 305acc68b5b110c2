package broker

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker/internal/githubapp"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/lease"
)

// A gitHubApp sends a GitHub App's installation tokens, to the API and to git. It is its own supplier.
type gitHubApp struct {
	*tokenInjector
	key    *secret.Source
	tokens lease.Lease[secret.Value]
}

func newGitHubApp(c *credential) injector {
	g := &gitHubApp{key: c.places.Source(&c.GitHubApp.PrivateKey, true)}
	g.tokenInjector = newTokenInjector(c, g)
	g.tokens.Fetch, g.tokens.Logger = g.mint, c.places.Logger.With("source", "github_app")
	return g
}

func (g *gitHubApp) Get(ctx context.Context) (secret.Value, error) { return g.tokens.Get(ctx) }
func (g *gitHubApp) Drop(rejected secret.Value)                    { g.tokens.Drop(rejected.Equal) }

func (g *gitHubApp) mint() (secret.Value, lease.Term, error) {
	key, err := g.key.Get(context.Background())
	if err != nil {
		return secret.Value{}, lease.For(failurePause), err
	}
	token, err := githubapp.Mint(g.places.Client, g.GitHubApp, key)
	if err != nil {
		return secret.Value{}, lease.For(failurePause), err
	}
	g.recordToken(audit.Issued, fmt.Sprintf("an installation token, good for %v", token.Life.Round(time.Minute)))
	if token.Excess != nil {
		g.recordToken(audit.TooBroad, "the token has "+strings.Join(token.Excess, " and ")+" that were not asked for")
	}
	return token.Value, lease.Expiring(token.Life), nil
}

// send gives git's requests a Basic login, as if git had sent the placeholder, so that git never asks for a password.
func (g *gitHubApp) send(u Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if isGit(writtenPath(r)) {
		u.taken = http.Header{"Authorization": {"Basic " + encodeBasic("x-access-token:"+g.placeholder)}}
	}
	return g.tokenInjector.send(u, r, next)
}

// isGit reports whether path is an endpoint of git or Git LFS below /OWNER/NAME.
func isGit(path string) bool {
	parts := strings.SplitN(path, "/", 4)
	if len(parts) < 4 {
		return false
	}
	rest := parts[3]
	return rest == "info/refs" || rest == "git-upload-pack" || rest == "git-receive-pack" || strings.HasPrefix(rest, "info/lfs/")
}
