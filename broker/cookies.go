package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/cookies"
	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/policy"
)

// A cookieJar is the scheme of a sign-in that the user has made with a browser.
// The store is read for each request, since another run may have met a rotation.
type cookieJar struct {
	*holder
	keeper *cookies.Keeper

	mu      sync.Mutex
	watched map[string]*watch // by secret
	clock   uint64
}

// A watch is a value that replies are searched for.
type watch struct {
	requests int    // under way, whose replies may echo it
	last     uint64 // the clock when the latest of them ended
}

func newCookieJar(h *holder) scheme {
	keeper := cookies.NewKeeper(h.Credential, h.broker.places.Environ, h.broker.shared)
	return &cookieJar{holder: h, keeper: keeper, watched: map[string]*watch{}}
}

func (*cookieJar) variables() map[string]string { return nil }

func (*cookieJar) recognises(string) bool { return false }

func (*cookieJar) volunteers(*http.Request) bool { return true }

func (c *cookieJar) passes(name string) bool { return slices.Contains(c.Cookies.Pass, name) }

// admits reports whether a cookie that the client brings may go on. Any could be someone else's session.
func (c *cookieJar) admits(pair string) bool {
	return c.Foreign == policy.PassForeign || c.passes(cookies.NameIn(pair))
}

func (c *cookieJar) send(_ Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	jar, err := c.keeper.Read()
	if err != nil {
		return nil, c.noSecret(r.Context(), err)
	}
	c.watchFor(r.Context(), jar.Cookies)
	visit, brought := cookies.NewVisit(r, time.Now()), pairsIn(r.Header)
	// The jar's come first, so that no quote of the client's can enclose one.
	var pairs []string
	for _, kept := range jar.For(visit) {
		pairs = append(pairs, kept.Pair())
	}
	for _, pair := range brought {
		if c.admits(pair) && !jar.Shadows(visit, pair) {
			pairs = append(pairs, pair)
		}
	}
	setPairs(r.Header, pairs)
	resp, err := next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	visit = visit.At(time.Now())
	jar, set := c.keep(r.Context(), jar, visit, resp.Header["Set-Cookie"])

	// Scripts must find the value that the server will be sent.
	delete(resp.Header, "Set-Cookie")
	for _, kept := range jar.For(visit) {
		if !slices.Contains(brought, kept.Pair()) && !slices.ContainsFunc(set, kept.Replaces) {
			set = append(set, kept)
		}
	}
	for _, cookie := range set {
		if c.passes(cookie.Name) {
			resp.Header.Add("Set-Cookie", cookie.Line())
		}
	}
	return resp, nil
}

// keep stores what a reply sets, before the client hears of it. It returns the new jar, and what that has accepted.
func (c *cookieJar) keep(ctx context.Context, sent *cookies.Jar, visit cookies.Visit, lines []string) (*cookies.Jar, []cookies.Cookie) {
	var set []cookies.Cookie
	for _, line := range lines {
		if cookie, ok := visit.Parse(line); ok {
			set = append(set, cookie)
		}
	}
	c.watchFor(ctx, set)
	set = sent.Accepted(visit, set)
	jar, err := c.keeper.Update(sent, set)
	if err != nil {
		c.note(audit.Refreshed, fmt.Sprintf("the site has changed its cookies, and only this process has them yet: %v", err))
	} else if jar.Serial != sent.Serial {
		c.note(audit.Refreshed, "the site has changed its cookies")
	}
	return jar, set
}

// watchFor has values scrubbed from replies until ctx ends, and then while they are
// among the latest. The client can cause rotations at will, and hold an echo back meanwhile.
func (c *cookieJar) watchFor(ctx context.Context, all []cookies.Cookie) {
	var secrets []string
	for _, cookie := range all {
		if !c.passes(cookie.Name) {
			secrets = append(secrets, cookie.Secrets()...)
		}
	}
	if secrets == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var held []*watch
	before := len(c.watched)
	for _, value := range secrets {
		w := cmp.Or(c.watched[value], new(watch))
		w.requests++
		c.watched[value], held = w, append(held, w)
	}
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.clock++
		for _, w := range held {
			w.requests, w.last = w.requests-1, c.clock
		}
	})
	if len(c.watched) > before {
		c.publish()
	}
}

// publish forgets the values that were replaced longest ago, and tells the broker of the others.
func (c *cookieJar) publish() {
	var pairs []scrub.Pair
	idle := 0
	for _, value := range slices.SortedFunc(maps.Keys(c.watched), func(a, b string) int { return cmp.Compare(c.watched[b].last, c.watched[a].last) }) {
		if c.watched[value].requests == 0 {
			if idle++; idle > generations {
				delete(c.watched, value)
				continue
			}
		}
		pairs = append(pairs, scrub.Pair{Secret: value, Placeholder: c.placeholder})
	}
	c.broker.known.replace(c.holder, pairs)
}

func pairsIn(h http.Header) (pairs []string) {
	for pair := range strings.SplitSeq(strings.Join(h["Cookie"], ";"), ";") {
		if pair = strings.Trim(pair, " \t"); pair != "" {
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

func setPairs(h http.Header, pairs []string) {
	if delete(h, "Cookie"); len(pairs) > 0 {
		h.Set("Cookie", strings.Join(pairs, "; "))
	}
}
