package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker/internal/issuer"
	"github.com/postern/postern/internal/format/imageregistry"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/lease"
	"github.com/postern/postern/internal/util/ttlmap"
)

const (
	// defaultTokenLife is what the protocol promises if the server names no life.
	defaultTokenLife = time.Minute
	// maxTokenLife is also how long a scope is remembered.
	maxTokenLife = time.Hour
)

var errLoginRejected = errors.New("does not accept the login; run docker login or podman login outside the sandbox")

// A registry logs in to a registry of container images for the client, to which that then seems to need no login.
// So no token reaches the client, and the client can't choose a token's scope. It is the supplier of the password.
type registry struct {
	defaults
	source *secret.Source
	basic  retrier[secret.Value]

	mu     sync.Mutex // makes a look-up in tokens and the insertion one step
	tokens ttlmap.Map[registryScope, *registryToken]
}

// A registryScope is what one token is good for.
type registryScope struct {
	repository, actions string
	anonymous           bool
}

func newRegistry(c *credential) injector {
	g := &registry{defaults: defaults{c}, source: c.places.Source(&c.Registry.Source, true)}
	g.basic = retrier[secret.Value]{credential: c, supplier: g, rejects: isUnauthorized}
	return g
}

func scopeOf(r *http.Request) registryScope {
	scope := registryScope{repository: imageregistry.RepositoryOf(writtenPath(r)), actions: "pull,push"}
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		scope.actions = "pull"
	}
	return scope
}

// implicit keeps the login from every other path. One of those may issue tokens.
func (g *registry) implicit(r *http.Request) bool { return scopeOf(r).repository != "" }

// filterRequest gets the anonymous token for a public image that another rule allows. The client won't, because it has
// seen no challenge.
func (g *registry) filterRequest(u Use, r *http.Request) {
	scope := scopeOf(r)
	if u.chosen != nil || g.Registry.TokenURL == "" || scope.repository == "" || r.Header["Authorization"] != nil {
		return
	}
	scope.anonymous = true
	if token, err := g.token(scope).Get(r.Context()); err == nil { // Without one, the registry explains its refusal.
		r.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
}

func (g *registry) send(_ Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if !g.implicit(r) {
		return next.RoundTrip(r)
	}
	dropMount(r)
	if g.Registry.TokenURL == "" {
		return g.basic.send(r, func(r *http.Request, password secret.Value) (*http.Response, error) {
			r.SetBasicAuth(g.Registry.User, password.Reveal())
			return next.RoundTrip(r)
		})
	}
	return g.token(scopeOf(r)).retrier.send(r, func(r *http.Request, token secret.Value) (*http.Response, error) {
		// Before the reply ends, requests for other repositories could push the token off the list.
		context.AfterFunc(r.Context(), g.broker.scrubList.hold(g.credential, token, g.placeholder))
		r.Header.Set("Authorization", "Bearer "+token.Reveal())
		return next.RoundTrip(r)
	})
}

// dropMount keeps r from copying a layer out of a repository that the rule may not cover. The client then uploads it.
func dropMount(r *http.Request) {
	r.URL.RawQuery = without(r.URL.RawQuery, "&", func(pair string) bool {
		name, _, _ := strings.Cut(strings.ToLower(decoded(pair)), "=")
		return name == "mount" || name == "from" || strings.Contains(pair, ";")
	})
	// A server may also read parameters from a body that is a form.
	types := strings.ToLower(strings.Join(r.Header["Content-Type"], ","))
	if strings.Contains(types, "urlencoded") || strings.Contains(types, "multipart/") {
		r.Header.Set("Content-Type", "application/octet-stream")
	}
}

// filterReply hides the registry's challenges, which would make the client look for a login.
func (g *registry) filterReply(_ Use, resp *http.Response) {
	if !isUnauthorized(resp) || resp.Request == nil || !strings.HasPrefix(writtenPath(resp.Request), "/v2/") {
		return
	}
	resp.Header.Del("Www-Authenticate")
	if writtenPath(resp.Request) == "/v2/" {
		resp.Body.Close()
		resp.StatusCode, resp.Status, resp.Body, resp.ContentLength = http.StatusOK, "200 OK", io.NopCloser(strings.NewReader("{}")), 2
		resp.Header.Set("Content-Length", "2")
	}
}

// Get returns the password.
func (g *registry) Get(ctx context.Context) (secret.Value, error) {
	value, err := g.source.Get(ctx)
	if err != nil {
		return value, fmt.Errorf("%w; run docker login or podman login outside the sandbox", err)
	}
	if g.Registry.FromHelper {
		user, password, ok := imageregistry.ParseHelperReply(value.Reveal())
		if !ok || user != g.Registry.User {
			g.source.Drop(value)
			return secret.Value{}, fmt.Errorf("the credential helper has no login for %s; log in as that user outside the sandbox, or lend the login again", g.Registry.User)
		}
		value = secret.NewValue(password)
	}
	g.broker.scrubList.pin(value.Reveal(), g.placeholder)
	return value, nil
}

// Drop makes the next Get read the password again. A cloud's helper gives one that lasts only for hours.
func (g *registry) Drop(secret.Value) {
	if value, err := g.source.Get(context.Background()); err == nil {
		g.source.Drop(value)
	}
}

// A registryToken supplies the tokens for one scope.
type registryToken struct {
	lease.Lease[secret.Value]
	retrier retrier[secret.Value]
}

func (t *registryToken) Drop(rejected secret.Value) { t.Lease.Drop(rejected.Equal) }

func (g *registry) token(scope registryScope) *registryToken {
	g.mu.Lock()
	defer g.mu.Unlock()
	t, found := g.tokens.Get(scope)
	if !found {
		t = &registryToken{}
		t.retrier = retrier[secret.Value]{credential: g.credential, supplier: t, rejects: isUnauthorized}
		t.Fetch = func() (secret.Value, lease.Term, error) {
			token, life, err := g.mint(scope)
			if errors.Is(err, errLoginRejected) && !scope.anonymous {
				g.Drop(token)
				token, life, err = g.mint(scope)
			}
			if err != nil {
				return token, lease.For(failurePause), err
			}
			return token, lease.Expiring(life), nil
		}
		g.tokens.Put(scope, t, maxTokenLife)
	}
	return t
}

func (g *registry) mint(scope registryScope) (token secret.Value, life time.Duration, err error) {
	r, err := g.tokenRequest(scope)
	if err != nil {
		return token, 0, err
	}
	reply, err := issuer.Ask(g.places.Client, r)
	var body struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
		ExpiresIn   uint32 `json:"expires_in"`
	}
	_ = json.Unmarshal(reply.Body, &body) // A reply with no token is reported below.
	text := cmp.Or(body.Token, body.AccessToken)
	switch {
	case err != nil:
		return token, 0, err
	case reply.Status == http.StatusUnauthorized:
		return token, 0, fmt.Errorf("%s %w", r.URL.Host, errLoginRejected)
	case reply.Status != http.StatusOK || text == "" || !httpguts.ValidHeaderFieldValue(text):
		return token, 0, fmt.Errorf("%s gave no token to %s %s (status %d); check the name, and that the login works outside the sandbox",
			r.URL.Host, scope.actions, scope.repository, reply.Status)
	}
	life = min(cmp.Or(time.Duration(body.ExpiresIn)*time.Second, defaultTokenLife), maxTokenLife)
	if !scope.anonymous {
		g.recordToken(audit.Issued, fmt.Sprintf("a token to %s %s, good for %v", scope.actions, scope.repository, life))
	}
	return secret.NewValue(text), life, nil
}

func (g *registry) tokenRequest(scope registryScope) (*http.Request, error) {
	r, err := http.NewRequest(http.MethodGet, g.Registry.TokenURL, nil)
	if err != nil {
		return nil, err
	}
	form := r.URL.Query()
	form.Set("scope", "repository:"+scope.repository+":"+scope.actions)
	if g.Registry.Service != "" {
		form.Set("service", g.Registry.Service)
	}
	if r.URL.RawQuery = form.Encode(); scope.anonymous {
		return r, nil
	}
	password, err := g.Get(context.Background())
	if err != nil {
		return nil, err
	} else if g.Registry.User != imageregistry.TokenUser {
		r.SetBasicAuth(g.Registry.User, password.Reveal())
		return r, nil
	}
	refresh := url.Values{"grant_type": {"refresh_token"}, "client_id": {"postern"}, "refresh_token": {password.Reveal()}}
	if r, err = http.NewRequest(http.MethodPost, g.Registry.TokenURL, strings.NewReader(form.Encode()+"&"+refresh.Encode())); err == nil {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return r, err
}
