package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/capture"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// A loginCapture is the injector of a log-in that the client makes by itself. It keeps the tokens that the token
// endpoint returns, gives the client placeholders for them, and swaps those back in later requests. It reads the
// store for each request, because another run may have refreshed the tokens or logged out.
type loginCapture struct {
	defaults
	tag     capture.Tag
	entries func() (capture.Entries, error)
	held    atomic.Pointer[heldCode] // from the latest sign-in in the user's browser

	mu      sync.Mutex
	unsaved map[string]*capture.Login // log-ins that were refreshed but could not be stored, by ID
}

func newCapture(c *credential) injector {
	return &loginCapture{
		defaults: defaults{c}, tag: capture.TagFor(c.Capture.TokenURL), unsaved: map[string]*capture.Login{},
		entries: sync.OnceValues(func() (capture.Entries, error) {
			entries, err := capture.Open(c.places.Environ, c.broker.config.Workspace, c.Capture)
			if !c.broker.config.ShareLogins {
				entries.Shared = nil
			}
			return entries, err
		}),
	}
}

func (*loginCapture) variables() map[string]string { return nil }

func (c *loginCapture) recognises(text string) bool { return c.tag.Mark(text) != "" }

func (*loginCapture) implicit(*http.Request) bool { return false }

// endpoint returns the URL in the capture block that a server might route r to, or "". exact reports whether r names
// just that URL. at is r's target, which is r.Host during Select and r.URL.Host during Send.
func (c *loginCapture) endpoint(r *http.Request, at string) (url string, exact bool) {
	target, _ := policy.ParseTarget(at, map[string]uint16{"http": 80, "https": 443}[r.URL.Scheme])
	return c.Capture.Endpoint(target, cmp.Or(r.URL.Opaque, r.URL.RawPath, r.URL.EscapedPath()))
}

func (c *loginCapture) intercepts(r *http.Request) bool {
	url, _ := c.endpoint(r, r.Host)
	return url != ""
}

// check allows only one form of request to a captured endpoint, so that the server can't find a grant where the broker
// does not look.
func (c *loginCapture) check(_ Use, r *http.Request) *Refusal {
	url, exact := c.endpoint(r, r.Host)
	if url == "" {
		return nil
	}
	fits, form := r.Method == http.MethodPost && r.URL.RawQuery == "", "a POST to exactly %s, with no query"
	if url == c.Capture.PollURL {
		fits, form = r.Method == http.MethodGet && r.ContentLength == 0, "a GET of exactly %s, with no body"
	}
	if !fits || !exact || r.Header["Upgrade"] != nil {
		return &Refusal{audit.InvalidInput, c.Rule.ID() + " takes only " + fmt.Sprintf(form, url), c.Rule}
	}
	return nil
}

func (c *loginCapture) send(u Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if url, _ := c.endpoint(r, r.URL.Host); url != "" {
		return c.sendToEndpoint(url, u, r, next)
	}
	logins, err := c.read()
	if err != nil {
		return nil, c.storeFailed(r.Context(), err)
	}
	if _, err := c.swapHeaders(u, r, logins); err != nil {
		return nil, err
	}
	return next.RoundTrip(r)
}

// read returns the stored log-ins, updated with any refresh that could not be stored yet.
func (c *loginCapture) read() (*capture.Logins, error) {
	entries, err := c.entries()
	if err != nil {
		return nil, err
	}
	logins, err := entries.Read()
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range []*capture.Record{logins.Own, logins.Shared} {
		for i, stored := range record.Logins {
			if l := c.unsaved[stored.ID]; l != nil && l.Renewed.After(stored.Renewed) {
				record.Logins[i] = l.Clone()
			}
		}
	}
	return logins, nil
}

func (c *loginCapture) storeFailed(ctx context.Context, err error) error {
	return c.noSecret(ctx, fmt.Errorf("%w; if that can't be mended, run `postern logout %s` and log in again", err, c.Name))
}

// find returns the token that a placeholder stands for, and puts its log-in's tokens on the scrub list.
func (c *loginCapture) find(logins *capture.Logins, placeholder string) (*capture.Login, *capture.Token, error) {
	l, t := logins.Find(c.tag.Mark(placeholder))
	if l == nil {
		return nil, nil, c.noSecret(context.Background(), errors.New("this log-in has ended, or is for another workspace or other hosts; log in again inside"))
	}
	c.scrubTokens(l)
	// The client can log in or refresh at will, and so could push a token off the recent list before a server echoes it.
	c.broker.scrubList.pin(t.Value, t.Placeholder)
	return l, t, nil
}

func (c *loginCapture) scrubTokens(l *capture.Login) {
	for _, t := range l.Tokens {
		c.broker.scrubList.add(c.credential, secret.NewValue(t.Value), t.Placeholder)
	}
}

// swapHeaders puts each real token in the header where the client had its placeholder, and returns their log-ins.
func (c *loginCapture) swapHeaders(u Use, r *http.Request, logins *capture.Logins) (used []*capture.Login, err error) {
	for name, values := range u.taken {
		i := slices.IndexFunc(values, func(value string) bool { return c.recognises(decoded(value)) })
		if i < 0 {
			continue
		}
		l, t, err := c.find(logins, decoded(values[i]))
		if err != nil {
			return nil, err
		} else if t.Field == capture.RefreshToken {
			return nil, c.noSecret(r.Context(), errors.New("a refresh token goes only to its own endpoint"))
		}
		used = append(used, l)
		word, _, hasWord := strings.Cut(values[i], " ")
		switch user, password, isBasic := parseBasic(values[i]); {
		case isBasic && c.recognises(password):
			r.Header.Set(name, "Basic "+encodeBasic(user+":"+t.Value))
		case isBasic:
			r.Header.Set(name, "Basic "+encodeBasic(t.Value+":"+password))
		case hasWord && isAuthScheme(word):
			r.Header.Set(name, word+" "+t.Value)
		default:
			r.Header.Set(name, t.Value)
		}
	}
	return used, nil
}

// isAuthScheme reports whether word looks like "Bearer", and so can't be a key of the client's own.
func isAuthScheme(word string) bool {
	return len(word) <= maxUserName && !strings.ContainsFunc(word, func(r rune) bool { return r != '-' && !unicode.IsLetter(r) })
}
