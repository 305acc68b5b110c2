package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/net/http/httpproxy"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/policy"
)

// An Upstream holds the corporate proxy, if there is one, and the root certificates that origins are verified with.
type Upstream struct {
	secure, plain *url.URL // nil for none
	bypass        func(*url.URL) (*url.URL, error)
	servers       []netip.AddrPort
	user          string
	password      *secret.Source
	roots         func() *x509.CertPool
	gateway       gateway
}

// NewUpstream reads the proxy settings from the policy's upstream block, or else from the usual variables in env.
func NewUpstream(pol *policy.Policy, env []string) (*Upstream, error) {
	p := pol.Upstream()
	u := &Upstream{servers: pol.DNS().Servers, user: p.User, password: &secret.Source{SecretSource: p.Password, Places: secret.Places{Environ: env}}}
	u.roots = sync.OnceValue(func() *x509.CertPool {
		if p.Roots == "" {
			return nil
		}
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM([]byte(p.Roots))
		return pool
	})
	u.gateway = newGateway(p, env)
	var err error
	if u.secure, err = chooseProxy(p.Proxy, env, "https_proxy"); err != nil {
		return nil, err
	}
	if u.plain, err = chooseProxy(p.Proxy, env, "http_proxy"); err != nil {
		return nil, err
	}
	if u.secure != nil || u.plain != nil {
		if p.Proxy != "" && len(pol.Settings().Limits) > 0 {
			env = nil // otherwise the user's no_proxy would bypass the admin's proxy
		}
		entries := append(strings.Fields(strings.ReplaceAll(variable(env, "no_proxy"), ",", " ")), p.NoProxy...)
		for i, entry := range entries {
			// As in curl, ".example.com" also matches example.com itself.
			entries[i] = strings.Trim(strings.Replace(entry, ".:", ":", 1), ".")
		}
		u.bypass = (&httpproxy.Config{HTTPProxy: "http://any", NoProxy: strings.Join(entries, ",")}).ProxyFunc()
	}
	return u, nil
}

// variable reads a proxy variable. The lower-case name has priority over the upper-case one.
func variable(env []string, name string) string {
	lower, _ := environ.Lookup(env, name)
	upper, _ := environ.Lookup(env, strings.ToUpper(name))
	return strings.TrimSpace(cmp.Or(lower, upper))
}

func chooseProxy(chosen string, env []string, name string) (*url.URL, error) {
	if variable(env, name) == "" {
		name = "all_proxy"
	}
	text := cmp.Or(chosen, variable(env, name))
	if text == "" || text == policy.Direct {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	ports := map[string]string{"http": "80", "https": "443", "socks": "1080", "socks5": "1080", "socks5h": "1080"}
	// The parser's error would quote the password.
	u, err := url.Parse(strings.ReplaceAll(text, `\`, "%5C")) // as in DOMAIN\user
	if err != nil || ports[u.Scheme] == "" || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return nil, fmt.Errorf("%s is not the URL of an http, https or socks5 proxy; a password in it must be percent-encoded\n"+
			`  to go without a proxy, put upstream { proxy = "direct" } in your own policy`, strings.ToUpper(name))
	}
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), ports[u.Scheme]))
	return u, nil
}

// TLS returns the configuration for verifying origins.
func (u *Upstream) TLS() *tls.Config {
	return &tls.Config{RootCAs: u.roots(), ClientSessionCache: tls.NewLRUClientSessionCache(0)}
}

// Hosts returns the proxies' names or addresses.
func (u *Upstream) Hosts() []string {
	var hosts []string
	for _, via := range []*url.URL{u.secure, u.plain} {
		if via != nil {
			hosts = append(hosts, strings.ToLower(via.Hostname()))
		}
	}
	return hosts
}

// proxyFor returns nil for a target that is dialled directly.
func (u *Upstream) proxyFor(t policy.Target, plain bool) *url.URL {
	via := u.secure
	if plain {
		via = u.plain
	}
	if via == nil {
		return nil
	}
	if used, _ := u.bypass(&url.URL{Scheme: "http", Host: t.String()}); used == nil {
		return nil
	}
	return via
}

// login returns the user and password for a proxy, or nil.
func (u *Upstream) login(ctx context.Context, via *url.URL) (*url.Userinfo, error) {
	if u.user == "" {
		return via.User, nil
	}
	password, err := u.password.Get(ctx)
	if err != nil {
		return nil, &ProxyError{via.Host, "has no password: " + err.Error()}
	}
	return url.UserPassword(u.user, password.Reveal()), nil
}
