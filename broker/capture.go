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
	"unicode"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/capture"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// A loginCapture is the scheme of a log-in that the client makes by itself. The
// store is read for each request, since another run may refresh or log out.
type loginCapture struct {
	*holder
	tag   capture.Tag
	shelf func() (capture.Shelf, error)

	mu      sync.Mutex
	unsaved map[string]*capture.Login // refreshed, but the store failed; by ID
	sent    map[string]*holder        // by token, its own key in the broker's known
}

func newCapture(h *holder) scheme {
	return &loginCapture{
		holder: h, tag: capture.TagFor(h.Capture.TokenURL), unsaved: map[string]*capture.Login{}, sent: map[string]*holder{},
		shelf: sync.OnceValues(func() (capture.Shelf, error) {
			return capture.Open(h.broker.places.Environ, h.broker.workspace, h.Capture.TokenURL)
		}),
	}
}

func (*loginCapture) variables() map[string]string { return nil }

func (c *loginCapture) recognises(text string) bool { return c.tag.Mark(text) != "" }

func (*loginCapture) volunteers(*http.Request) bool { return false }

// endpoint returns the block's URL that r may be for, and whether it surely is.
// Select has r's target in its Host, and Send in its URL.
func (c *loginCapture) endpoint(r *http.Request, at string) (url string, exact bool) {
	target, _ := policy.ParseTarget(at, map[string]uint16{"http": 80, "https": 443}[r.URL.Scheme])
	return c.Capture.Endpoint(target, cmp.Or(r.URL.Opaque, r.URL.RawPath, r.URL.EscapedPath()))
}

func (c *loginCapture) claims(r *http.Request) bool {
	url, _ := c.endpoint(r, r.Host)
	return url != ""
}

// vet leaves one way to ask an endpoint, so that the server can't read a grant where the broker doesn't.
func (c *loginCapture) vet(_ Use, r *http.Request) *Refusal {
	url, exact := c.endpoint(r, r.Host)
	if url != "" && (!exact || r.Method != http.MethodPost || r.URL.RawQuery != "" || r.Header["Upgrade"] != nil) {
		return &Refusal{audit.InvalidInput, fmt.Sprintf("%s takes only a POST to exactly %s, with no query", c.Rule.ID(), url), c.Rule}
	}
	return nil
}

func (c *loginCapture) send(u Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if url, _ := c.endpoint(r, r.URL.Host); url != "" {
		return c.visit(url, u, r, next)
	}
	book, err := c.read()
	if err != nil {
		return nil, c.storeFailed(r.Context(), err)
	}
	if err := c.swapHeaders(u, r, book); err != nil {
		return nil, err
	}
	return next.RoundTrip(r)
}

// read returns what is stored, with any refresh that could not be stored yet.
func (c *loginCapture) read() (*capture.Book, error) {
	shelf, err := c.shelf()
	if err != nil {
		return nil, err
	}
	book, err := shelf.Read()
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, stored := range book.Logins {
		if l := c.unsaved[stored.ID]; l != nil && l.Renewed.After(stored.Renewed) {
			book.Logins[i] = l.Clone()
		}
	}
	return book, nil
}

func (c *loginCapture) storeFailed(ctx context.Context, err error) error {
	return c.noSecret(ctx, fmt.Errorf("%w; if that can't be mended, run `postern logout %s` and log in again", err, c.Name))
}

// find returns the token behind a placeholder, and has its log-in scrubbed from replies.
func (c *loginCapture) find(book *capture.Book, placeholder string) (*capture.Login, *capture.Token, error) {
	l, t := book.Find(c.tag.Mark(placeholder), c.Capture.Audience)
	if l == nil {
		return nil, nil, c.noSecret(context.Background(), errors.New("this log-in has ended, or is for another workspace or other hosts; log in again inside"))
	}
	c.watchFor(l)
	c.watchForGood(t)
	return l, t, nil
}

// watchForGood has a token that is sent scrubbed until the run ends. The client can
// log in or refresh at will, and so push it out of the credential's latest before an echo.
func (c *loginCapture) watchForGood(t *capture.Token) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sent[t.Value] == nil {
		c.sent[t.Value] = new(holder)
		c.broker.known.add(c.sent[t.Value], secret.NewValue(t.Value), t.Placeholder)
	}
}

func (c *loginCapture) watchFor(l *capture.Login) {
	for _, t := range l.Tokens {
		c.broker.known.add(c.holder, secret.NewValue(t.Value), t.Placeholder)
	}
}

// swapHeaders puts each token where the client had its placeholder.
func (c *loginCapture) swapHeaders(u Use, r *http.Request, book *capture.Book) error {
	for name, values := range u.taken {
		i := slices.IndexFunc(values, func(value string) bool { return c.recognises(plain(value)) })
		if i < 0 {
			continue
		}
		_, t, err := c.find(book, plain(values[i]))
		if err != nil {
			return err
		} else if t.Field == capture.RefreshToken {
			return c.noSecret(r.Context(), errors.New("a refresh token goes only to its own endpoint"))
		}
		word, _, hasWord := strings.Cut(values[i], " ")
		switch user, password, isBasic := basicIn(values[i]); {
		case isBasic && c.recognises(password):
			r.Header.Set(name, "Basic "+basic(user+":"+t.Value))
		case isBasic:
			r.Header.Set(name, "Basic "+basic(t.Value+":"+password))
		case hasWord && isScheme(word):
			r.Header.Set(name, word+" "+t.Value)
		default:
			r.Header.Set(name, t.Value)
		}
	}
	return nil
}

// isScheme reports whether word is the likes of "Bearer", and can't be a key of the client's own.
func isScheme(word string) bool {
	return len(word) <= longestName && !strings.ContainsFunc(word, func(r rune) bool { return r != '-' && !unicode.IsLetter(r) })
}
