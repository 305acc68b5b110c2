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

// A Request holds the facts about an HTTP request that decide which cookies it carries and may set.
type Request struct {
	host, path string
	secure     bool
	crossSite  bool
	opensPage  bool // a top-level navigation with a safe method
	now        time.Time
}

// NewRequest describes r, whose URL must be absolute.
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
		// A WebSocket handshake or a plain HTTP request may have only Origin to tell.
		from, err := url.Parse(origin)
		v.crossSite = err != nil || siteOf(strings.ToLower(from.Hostname())) != siteOf(v.host)
	}
	v.opensPage = r.Header.Get("Sec-Fetch-Dest") == "document" && (r.Method == http.MethodGet || r.Method == http.MethodHead)
	return v
}

// At returns the same request at another time, such as when its reply arrives.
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

// directory returns the default path for a cookie without a Path attribute.
func (v Request) directory() string {
	if i := strings.LastIndexByte(v.path, '/'); i > 0 {
		return v.path[:i]
	}
	return "/"
}

// applies reports whether c goes with the request. withheld is true if it does not, although the server may expect it
// and so may treat the client as signed out.
func (v Request) applies(c Cookie) (goes, withheld bool) {
	if !c.isFor(v.host) || c.expired(v.now) {
		return false, false
	}
	// A browser normalises a path before it sends it, but the sandbox might not, so both forms must match.
	written, resolved := onPath(v.path, c.Path), onPath(resolve(v.path), resolve(c.Path))
	goes = written && resolved && (v.secure || !c.Secure) &&
		(!v.crossSite || c.SameSite == None || c.SameSite != Strict && v.opensPage)
	return goes, !goes && (written || resolved)
}

// resolve normalises a path as a lenient server would.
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
