package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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

// A cookieJar is the injector of a sign-in that the user has made with a browser. It reads the store for each request,
// because the site may have given another run new cookies.
type cookieJar struct {
	defaults
	keeper *cookies.Keeper

	mu       sync.Mutex
	scrubbed map[string]*cookieUse // by secret
	clock    uint64                // counts the requests that have ended
}

// A cookieUse says how recently a cookie's value was used, and so how long it must stay on the scrub list.
type cookieUse struct {
	requests int    // how many requests are in flight whose replies may echo the value
	last     uint64 // the jar's clock when the latest of them ended
}

func newCookieJar(c *credential) injector {
	keeper := cookies.NewKeeper(c.Credential, c.places.Environ, c.broker.config.Tokens)
	return &cookieJar{defaults: defaults{c}, keeper: keeper, scrubbed: map[string]*cookieUse{}}
}

func (*cookieJar) variables() map[string]string { return nil }

func (*cookieJar) recognises(string) bool { return false }

func (c *cookieJar) passes(name string) bool { return slices.Contains(c.Cookies.Pass, name) }

// admits reports whether a cookie that the client sent is forwarded. By default none is, since any of them could be
// someone else's session.
func (c *cookieJar) admits(pair string) bool {
	return c.Foreign == policy.PassForeign || c.passes(cookies.NameIn(pair))
}

// sendsCookies reports whether the request gets a cookies credential, whose send handles the cookie headers.
func sendsCookies(u Use) bool { return u.chosen != nil && u.chosen.Cookies != nil }

// filterRequest removes the client's own cookies from a request to the jar's host that does not get the jar.
func (c *cookieJar) filterRequest(u Use, r *http.Request) {
	if u.chosen == c.credential {
		return
	}
	// The host knows the jar's cookies from other requests, and could echo them in this reply.
	if jar, err := c.keeper.Read(); err == nil {
		c.scrubCookies(r.Context(), jar.Cookies)
	}
	if !sendsCookies(u) {
		setCookiePairs(r.Header, slices.DeleteFunc(cookiePairs(r.Header), func(pair string) bool { return !c.admits(pair) }))
	}
}

// filterReply keeps the cookies that the jar's host sets from reaching the client, except for those listed in pass.
func (c *cookieJar) filterReply(u Use, resp *http.Response) {
	dropCookies(resp.Trailer)
	lines := resp.Header["Set-Cookie"]
	dropCookies(resp.Header)
	for _, line := range lines {
		if sendsCookies(u) || c.passes(cookies.NameIn(line)) {
			resp.Header.Add("Set-Cookie", line)
		}
	}
	if resp.StatusCode != http.StatusSwitchingProtocols && resp.Body != http.NoBody {
		resp.Body = trailerFilter{resp.Body, resp}
	}
}

func dropCookies(h http.Header) {
	delete(h, "Set-Cookie")
	delete(h, "Set-Cookie2")
}

// A trailerFilter drops cookies from a reply's trailer. A scrubbed body reports its end only after the trailer has come.
type trailerFilter struct {
	io.ReadCloser
	resp *http.Response
}

func (b trailerFilter) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		dropCookies(b.resp.Trailer)
	}
	return n, err
}

func (c *cookieJar) send(_ Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	jar, err := c.keeper.Read()
	if err != nil {
		return nil, c.noSecret(r.Context(), err)
	}
	c.scrubCookies(r.Context(), jar.Cookies)
	request, clientPairs := cookies.NewRequest(r, time.Now()), cookiePairs(r.Header)
	// The jar's cookies come first, so that an unclosed quote in a client's cookie can't enclose one.
	var pairs []string
	for _, kept := range jar.For(request) {
		pairs = append(pairs, kept.Pair())
	}
	for _, pair := range clientPairs {
		if c.admits(pair) && !jar.Shadows(request, pair) {
			pairs = append(pairs, pair)
		}
	}
	setCookiePairs(r.Header, pairs)
	resp, err := next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	request = request.At(time.Now())
	jar, set := c.keep(r.Context(), jar, request, resp.Header["Set-Cookie"])

	// For the cookies in pass, tell the client the value that the server will get, because the page's scripts read
	// them.
	delete(resp.Header, "Set-Cookie")
	for _, kept := range jar.For(request) {
		if !slices.Contains(clientPairs, kept.Pair()) && !slices.ContainsFunc(set, kept.Replaces) {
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

// keep stores the cookies that a reply sets, before the client gets the reply. It returns the new jar and the cookies
// that it accepted.
func (c *cookieJar) keep(ctx context.Context, sent *cookies.Jar, request cookies.Request, lines []string) (*cookies.Jar, []cookies.Cookie) {
	var set []cookies.Cookie
	for _, line := range lines {
		if cookie, ok := request.Parse(line); ok {
			set = append(set, cookie)
		}
	}
	c.scrubCookies(ctx, set)
	set = sent.Accepted(request, set)
	jar, err := c.keeper.Update(sent, set)
	if err != nil {
		c.recordToken(audit.Refreshed, fmt.Sprintf("the site has changed its cookies, and only this process has them yet: %v", err))
	} else if jar.Serial != sent.Serial {
		c.recordToken(audit.Refreshed, "the site has changed its cookies")
	}
	return jar, set
}

// scrubCookies keeps the cookies' values on the scrub list until ctx ends, and after that for as long as they are among
// the most recent. Being recent is not enough: the client can make the site rotate cookies at will while it delays a
// reply that echoes an old one.
func (c *cookieJar) scrubCookies(ctx context.Context, all []cookies.Cookie) {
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
	var held []*cookieUse
	before := len(c.scrubbed)
	for _, value := range secrets {
		w := cmp.Or(c.scrubbed[value], new(cookieUse))
		w.requests++
		c.scrubbed[value], held = w, append(held, w)
	}
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.clock++
		for _, w := range held {
			w.requests, w.last = w.requests-1, c.clock
		}
	})
	if len(c.scrubbed) > before {
		c.updateScrubList()
	}
}

// updateScrubList forgets the values that have been unused for longest, and lists the others. The caller holds mu.
func (c *cookieJar) updateScrubList() {
	var pairs []scrub.Pair
	idle := 0
	for _, value := range slices.SortedFunc(maps.Keys(c.scrubbed), func(a, b string) int { return cmp.Compare(c.scrubbed[b].last, c.scrubbed[a].last) }) {
		if c.scrubbed[value].requests == 0 {
			if idle++; idle > maxRecent {
				delete(c.scrubbed, value)
				continue
			}
		}
		pairs = append(pairs, scrub.Pair{Secret: value, Placeholder: c.placeholder})
	}
	c.broker.scrubList.replace(c.credential, pairs)
}

func cookiePairs(h http.Header) (pairs []string) {
	for pair := range strings.SplitSeq(strings.Join(h["Cookie"], ";"), ";") {
		if pair = strings.Trim(pair, " \t"); pair != "" {
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

func setCookiePairs(h http.Header, pairs []string) {
	if delete(h, "Cookie"); len(pairs) > 0 {
		h.Set("Cookie", strings.Join(pairs, "; "))
	}
}
