package broker

import (
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/postern/postern/internal/credential/cookies"
)

// A cookieFence is the jars of a request's host. It keeps cookies from crossing
// there, whatever rule allows the request and whichever credential it gets.
type cookieFence []*cookieJar

func (u Use) cookieFence() (fence cookieFence) {
	for _, h := range u.atHost {
		if jar, ok := h.scheme.(*cookieJar); ok {
			fence = append(fence, jar)
		}
	}
	return fence
}

// carriesJar says that a jar's own send has seen to the headers.
func (u Use) carriesJar() bool { return u.holder != nil && u.holder.Cookies != nil }

func (f cookieFence) clearRequest(u Use, r *http.Request) {
	for _, c := range f {
		if c.holder == u.holder {
			continue
		}
		// The host has them from other requests. Without a jar there is nothing to look for.
		if jar, err := c.keeper.Read(); err == nil {
			c.watchFor(r.Context(), jar.Cookies)
		}
		if !u.carriesJar() {
			setPairs(r.Header, slices.DeleteFunc(pairsIn(r.Header), func(pair string) bool { return !c.admits(pair) }))
		}
	}
}

func (f cookieFence) clearReply(u Use, resp *http.Response) {
	if f == nil {
		return
	}
	dropCookies(resp.Trailer)
	lines := resp.Header["Set-Cookie"]
	dropCookies(resp.Header)
	for _, line := range lines {
		if u.carriesJar() || !slices.ContainsFunc(f, func(c *cookieJar) bool { return !c.passes(cookies.NameIn(line)) }) {
			resp.Header.Add("Set-Cookie", line)
		}
	}
}

func dropCookies(h http.Header) {
	delete(h, "Set-Cookie")
	delete(h, "Set-Cookie2")
}

// guardTrailer is for a reply that has been scrubbed, whose body ends only after its trailers have come.
func (f cookieFence) guardTrailer(resp *http.Response) {
	if f != nil && resp.StatusCode != http.StatusSwitchingProtocols && resp.Body != http.NoBody {
		resp.Body = guardedBody{resp.Body, resp}
	}
}

type guardedBody struct {
	io.ReadCloser
	resp *http.Response
}

func (b guardedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		dropCookies(b.resp.Trailer)
	}
	return n, err
}
