package proxy

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/ttlmap"
	"github.com/postern/postern/policy"
)

// redirectLife is how long a redirect keeps its URL open.
const redirectLife = time.Minute

// redirects are the URLs that allowed servers have lately sent clients to. They
// count only where no rule has a say, and bring no credential or special address.
type redirects struct {
	names   *dnsfilter.Filter // may be nil
	targets ttlmap.Map[policy.Target, *policy.Rule]
	urls    ttlmap.Map[exactURL, *policy.Rule]
}

type exactURL struct {
	target policy.Target
	tls    bool
	uri    [sha256.Size]byte // signed URLs are long
}

// onlyFetches reports whether a request can send nothing but its URL and header.
func (x *exchange) onlyFetches() bool {
	return (x.in.Method == http.MethodGet || x.in.Method == http.MethodHead) &&
		x.in.ContentLength == 0 && x.request.Overrides == nil && x.header["Upgrade"] == nil
}

// note opens the URL that resp redirects to, if a rule that allowed x says so.
func (rs *redirects) note(x *exchange, resp *http.Response) {
	i := slices.IndexFunc(x.grants, (*policy.Rule).FollowsRedirects)
	isRedirect := slices.Contains([]int{301, 302, 303, 307, 308}, resp.StatusCode)
	if i < 0 || !isRedirect || !x.onlyFetches() || resp.Header.Get("Location") == "" {
		return
	}
	base := url.URL{Scheme: x.scheme(), Host: x.request.Target.String(), Path: x.in.URL.Path, RawPath: x.in.URL.RawPath}
	to, err := base.Parse(resp.Header.Get("Location"))
	if err != nil || to.Scheme != "https" && to.Scheme != x.scheme() {
		return
	}
	port := uint16(httpPort)
	if to.Scheme == "https" {
		port = httpsPort
	}
	target, err := policy.ParseTarget(to.Host, port)
	if err != nil {
		return
	}
	path, _, _ := strings.Cut(to.RequestURI(), "?")
	// curl mends a bare space with a plus.
	for _, query := range []string{to.RawQuery, strings.ReplaceAll(to.RawQuery, " ", "+")} {
		rs.urls.Put(exactURL{target, to.Scheme == "https", digestURI(path, query)}, x.grants[i], redirectLife)
	}
	if rs.targets.Put(target, x.grants[i], redirectLife); rs.names != nil {
		rs.names.Expect(target.Host, x.grants[i], redirectLife)
	}
}

func (rs *redirects) decideConnection(pol *policy.Policy, t policy.Target, d policy.Decision) policy.Decision {
	if d.Reason == policy.NoRule {
		if r, ok := rs.targets.Get(t); ok {
			return redirected(pol, nameOf(r), d)
		}
	}
	return d
}

func (rs *redirects) decideRequest(x *exchange, d policy.Decision) policy.Decision {
	if q := x.request; d.Reason == policy.NoRule && x.onlyFetches() {
		if r, ok := rs.urls.Get(exactURL{q.Target, q.TLS, digestURI(q.Path, x.in.URL.RawQuery)}); ok {
			return redirected(x.policy, nameOf(r), d)
		}
	}
	return d
}

// redirected returns d, unless the policy still has the rule and it still follows redirects.
func redirected(pol *policy.Policy, name ruleName, d policy.Decision) policy.Decision {
	for _, r := range pol.Rules() {
		if nameOf(r) == name && r.FollowsRedirects() && (r.Expires().IsZero() || time.Until(r.Expires()) > 0) {
			return explain.Redirected(r)
		}
	}
	return d
}

// digestURI is the same for the ways in which clients respell a Location: they
// escape, or unescape, characters that have no meaning in a URL.
func digestURI(path, query string) [sha256.Size]byte {
	const meaningful = ":/?#@!$&()*+,;=%"
	uri := path + "?" + query
	var plain []byte
	for i := 0; i < len(uri); i++ {
		c := uri[i]
		if c == '%' && i+2 < len(uri) {
			if n, err := strconv.ParseUint(uri[i+1:i+3], 16, 8); err == nil {
				if c, i = byte(n), i+2; strings.IndexByte(meaningful, c) >= 0 {
					plain = fmt.Appendf(plain, "%%%02X", c)
					continue
				}
			}
		}
		plain = append(plain, c)
	}
	return sha256.Sum256(plain)
}
