package cookies

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/postern/postern/policy"
)

// A Request is what a request's cookies depend on.
type Request struct {
	host, path string
	secure     bool
	crossSite  bool
	opensPage  bool // a GET for a whole window
	now        time.Time
}

// NewRequest describes a request that is on its way to the server in its URL.
func NewRequest(r *http.Request, now time.Time) Request {
	host, _ := policy.ParseHost(r.URL.Hostname())
	v := Request{host: host.String(), path: cmp.Or(r.URL.Opaque, r.URL.EscapedPath(), "/"), now: now}
	if rest, hasHost := strings.CutPrefix(r.URL.Opaque, "//"); hasHost {
		_, rest, _ = strings.Cut(rest, "/")
		v.path = "/" + rest
	}
	v.secure = r.URL.Scheme == "https" || host.IsLocalhost()
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		v.crossSite = site == "cross-site"
	} else if origin := r.Header.Get("Origin"); origin != "" {
		// This is all that a WebSocket's handshake, or plain HTTP, may tell.
		from, err := url.Parse(origin)
		v.crossSite = err != nil || siteOf(strings.ToLower(from.Hostname())) != siteOf(v.host)
	}
	v.opensPage = r.Header.Get("Sec-Fetch-Dest") == "document" && (r.Method == http.MethodGet || r.Method == http.MethodHead)
	return v
}

// At returns the same visit at another time.
func (v Request) At(now time.Time) Request {
	v.now = now
	return v
}

func siteOf(host string) string {
	if site, err := publicsuffix.EffectiveTLDPlusOne(host); err == nil && !isAddress(host) {
		return site
	}
	return host
}

// directory is the path of a cookie that names none.
func (v Request) directory() string {
	if i := strings.LastIndexByte(v.path, '/'); i > 0 {
		return v.path[:i]
	}
	return "/"
}

// applies says whether c goes with the request. If not, withheld says that the
// server may have expected it, and so may take the client for signed out.
func (v Request) applies(c Cookie) (goes, withheld bool) {
	if !c.isFor(v.host) || c.expired(v.now) {
		return false, false
	}
	// A browser resolves a path before it sends it, and the sandbox need not.
	written, resolved := onPath(v.path, c.Path), onPath(resolve(v.path), resolve(c.Path))
	goes = written && resolved && (v.secure || !c.Secure) &&
		(!v.crossSite || c.SameSite == None || c.SameSite != Strict && v.opensPage)
	return goes, !goes && (written || resolved)
}

// resolve reads a path as a lax server would.
func resolve(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		text = plain
	}
	segments := strings.Split(strings.ToLower(strings.ReplaceAll(text, `\`, "/")), "/")
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, ";")
	}
	return strings.TrimSuffix(path.Clean("/"+strings.Join(segments, "/")), "/") + "/"
}
