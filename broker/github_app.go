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

// A gitHubApp is the scheme of an installation token, for the API and for git.
type gitHubApp struct {
	*placer
	key    *secret.Source
	tokens lease.Lease[secret.Value]
}

func newGitHubApp(h *holder) scheme {
	g := &gitHubApp{key: h.source(h.GitHubApp.PrivateKey, true)}
	g.placer, g.tokens.Fetch = &placer{holder: h, supplier: g}, g.mint
	return g
}

func (g *gitHubApp) Get(ctx context.Context) (secret.Value, error) { return g.tokens.Get(ctx) }

func (g *gitHubApp) Drop(rejected secret.Value) {
	g.tokens.Drop(func(held secret.Value) bool { return held.Reveal() == rejected.Reveal() })
}

func (g *gitHubApp) mint() (secret.Value, time.Duration, error) {
	key, err := g.key.Get(context.Background())
	if err != nil {
		return secret.Value{}, 0, err
	}
	token, err := githubapp.Mint(g.broker.places.Client, g.GitHubApp, key)
	if err != nil {
		return secret.Value{}, 0, err
	}
	g.note(audit.Issued, fmt.Sprintf("an installation token, good for %v", token.Life.Round(time.Minute)))
	if token.Excess != nil {
		g.note(audit.TooBroad, "the token has "+strings.Join(token.Excess, " and ")+" that were not asked for")
	}
	return token.Value, token.Life, nil
}

// send treats git as if it had logged in with the placeholder, so that it is never asked to.
func (g *gitHubApp) send(u Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if isGit(writtenPath(r)) {
		u.taken = http.Header{"Authorization": {"Basic " + basic("x-access-token:"+g.placeholder)}}
	}
	return g.placer.send(u, r, next)
}

// isGit reports whether a path is one of git's or Git LFS's, below /OWNER/NAME.
func isGit(path string) bool {
	parts := strings.SplitN(path, "/", 4)
	if len(parts) < 4 {
		return false
	}
	rest := parts[3]
	return rest == "info/refs" || rest == "git-upload-pack" || rest == "git-receive-pack" || strings.HasPrefix(rest, "info/lfs/")
}
