package broker

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// A tokenInjector puts a secret or token into the header, query or path that the policy names.
type tokenInjector struct {
	defaults
	retrier retrier[secret.Value]
}

func newTokenInjector(c *credential, tokens supplier[secret.Value]) *tokenInjector {
	return &tokenInjector{defaults{c}, retrier[secret.Value]{credential: c, supplier: tokens, rejects: isUnauthorized}}
}

func isUnauthorized(resp *http.Response) bool { return resp.StatusCode == http.StatusUnauthorized }

// newStaticSecret returns the injector of a credential that has a secret and no block.
func newStaticSecret(c *credential) injector {
	t := newTokenInjector(c, c.places.Source(&c.Secret, false))
	if c.Secret.Env != "" {
		t.retrier.rejects = nil // the environment can't change, so there is no point in buffering bodies
	}
	return t
}

func (t *tokenInjector) send(u Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	return t.retrier.send(r, func(r *http.Request, value secret.Value) (*http.Response, error) {
		t.inject(u, r, value)
		return next.RoundTrip(r)
	})
}

func (t *tokenInjector) inject(u Use, r *http.Request, value secret.Value) {
	t.broker.scrubList.add(t.credential, value, t.placeholder)
	fill := func(text string) string { return strings.Replace(t.Format, policy.SecretMark, text, 1) }
	// A placeholder in a Basic login is replaced where it is, because a client such as git can send nothing else.
	switch user, password, ok := parseBasic(u.taken.Get("Authorization")); {
	case t.Place == policy.InBasic:
		login := encodeBasic(fill(value.Reveal()))
		t.broker.scrubList.add(t.credential, secret.NewValue(login), encodeBasic(fill(t.placeholder)))
		r.Header.Set("Authorization", "Basic "+login)
	case t.Place == policy.InPath:
		if _, rest, ok := t.inPath(r); ok {
			before, _, _ := strings.Cut(t.Format, policy.SecretMark)
			r.URL.Opaque = before + url.PathEscape(value.Reveal()) + rest
		}
	case ok && password == t.placeholder:
		r.SetBasicAuth(user, value.Reveal())
	case ok && user == t.placeholder:
		r.SetBasicAuth(value.Reveal(), password)
	case t.Place == policy.InQuery:
		pair := url.QueryEscape(t.Query) + "=" + url.QueryEscape(fill(value.Reveal()))
		if r.URL.RawQuery != "" {
			pair = "&" + pair
		}
		r.URL.RawQuery += pair
	default:
		name := cmp.Or(t.HeaderAsWritten, t.Header)
		if t.Header == "User-Agent" {
			name = t.Header // net/http would add its own beside any other spelling
		}
		delete(r.Header, t.Header)
		r.Header[name] = []string{fill(value.Reveal())}
	}
}

// inPath splits r's path by the credential's path_format. key is the text in the secret's place, and rest follows it.
func (c *credential) inPath(r *http.Request) (key, rest string, ok bool) {
	before, after, _ := strings.Cut(c.Format, policy.SecretMark)
	path, ok := strings.CutPrefix(cmp.Or(r.URL.Opaque, r.URL.EscapedPath()), before)
	key, _, _ = strings.Cut(path, "/")
	return key, path[len(key):], ok && strings.HasPrefix(path[len(key):], after)
}

// writtenPath returns r's path exactly as it is sent.
func writtenPath(r *http.Request) string {
	if rest, ok := strings.CutPrefix(r.URL.Opaque, "//"); ok {
		_, path, _ := strings.Cut(rest, "/")
		return "/" + path
	}
	return cmp.Or(r.URL.Opaque, r.URL.EscapedPath(), "/")
}

func encodeBasic(login string) string { return base64.StdEncoding.EncodeToString([]byte(login)) }

func parseBasic(value string) (user, password string, ok bool) {
	return (&http.Request{Header: http.Header{"Authorization": {value}}}).BasicAuth()
}
