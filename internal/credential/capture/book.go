// Package capture keeps the tokens of log-ins that a client makes by itself, and
// makes the placeholders that the client gets for them.
//
// docs/credentials/logins.md has the stored format. No error holds a token.
package capture

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/postern/postern/internal/secret/store"
)

const (
	version = 1
	// maxLogins bounds a book. A client that logs in anew has dropped its earlier placeholders.
	maxLogins = 64
)

// The fields of a reply in which OAuth and OpenID Connect put tokens.
const (
	AccessToken  = "access_token"
	RefreshToken = "refresh_token"
	IDToken      = "id_token"
)

// A Book has the log-ins of one workspace at one token endpoint.
type Book struct {
	Version int      `json:"version"`
	Logins  []*Login `json:"logins"` // the one that was last renewed is last
}

// A Login is the tokens of one grant, as its latest refresh has left them.
type Login struct {
	ID       string    `json:"id"`
	Audience string    `json:"audience"`
	Renewed  time.Time `json:"renewed"`
	// Tokens are by their place in a reply, as in "access_token" or "user/access_token".
	Tokens map[string]*Token `json:"tokens"`
	// ClientID and JSON say how the client asked, for a revocation in its name.
	ClientID string `json:"client_id,omitempty"`
	JSON     bool   `json:"json,omitempty"`
	// Answer is what the client was told at the latest refresh.
	Answer *Answer `json:"answer,omitempty"`
}

// A Token is a real token and its latest placeholder.
type Token struct {
	Field string `json:"field"`
	Value string `json:"value"`
	// Mark is in each placeholder that this token, and those that it replaced, ever had.
	Mark        string `json:"mark"`
	Placeholder string `json:"placeholder"`
}

// An Answer is a reply that has placeholders for its tokens.
type Answer struct {
	Scope string `json:"scope"` // as it was asked for
	Body  string `json:"body"`
	// Mark is that of the refresh token that was spent, where a log-in has several.
	Mark string `json:"mark,omitempty"`
}

// New returns a log-in with no token yet.
func New(audience string) *Login {
	return &Login{ID: rand.Text(), Audience: audience, Tokens: map[string]*Token{}}
}

// Find returns the token that has a mark, or nil.
func (b *Book) Find(mark, audience string) (*Login, *Token) {
	for _, l := range b.Logins {
		for _, t := range l.Tokens {
			if t.Mark == mark && l.Audience == audience {
				return l, t
			}
		}
	}
	return nil, nil
}

// Holding returns the tokens that came in a field, however deep and however spelled, by their place.
func (l *Login) Holding(field string) []*Token {
	var found []*Token
	for _, place := range slices.Sorted(maps.Keys(l.Tokens)) {
		if t := l.Tokens[place]; t.Field == field {
			found = append(found, t)
		}
	}
	return found
}

// Successor returns the place for a token at the top of a refresh's reply, which may
// have there, or spell otherwise, what the first one had beside the spent token.
func (l *Login) Successor(spent *Token, found Found) string {
	var beside string
	for place, t := range l.Tokens {
		if t == spent {
			beside, _ = path.Split(place)
		}
	}
	for _, place := range slices.Sorted(maps.Keys(l.Tokens)) {
		if dir, _ := path.Split(place); dir == beside && l.Tokens[place].Field == found.Field && l.Tokens[beside+found.Place] == nil {
			return place
		}
	}
	return beside + found.Place
}

// Put adds a log-in, in place of an earlier state of it.
func (b *Book) Put(l *Login) {
	b.Remove(l)
	b.Logins = append(b.Logins[max(0, len(b.Logins)+1-maxLogins):], l)
}

// Remove takes a log-in out.
func (b *Book) Remove(l *Login) {
	b.Logins = slices.DeleteFunc(b.Logins, func(other *Login) bool { return other.ID == l.ID })
}

// A Shelf is where one Book is stored.
type Shelf struct {
	store *store.Store
	name  string
}

// Open touches nothing. environ says where the store is.
func Open(environ []string, workspace, tokenURL string) (Shelf, error) {
	s, err := store.Open(environ)
	return Shelf{s, tokenURL + " " + workspace}, err
}

// Lock keeps every other writer out, in any process.
func (s Shelf) Lock(ctx context.Context) (unlock func(), err error) {
	return s.store.Lock(ctx, store.Login, s.name)
}

// Read returns an empty book where there is none.
func (s Shelf) Read() (*Book, error) {
	data, err := s.store.Get(store.Login, s.name)
	if errors.Is(err, fs.ErrNotExist) {
		return &Book{Version: version}, nil
	} else if err != nil {
		return nil, err
	}
	return parse(data)
}

func parse(data []byte) (*Book, error) {
	b := new(Book)
	err := json.Unmarshal(data, b) // it may quote the data
	if b.Version > version {
		return nil, errors.New("a newer postern has stored this log-in; upgrade")
	}
	if err != nil || b.Version != version || slices.ContainsFunc(b.Logins, damaged) {
		return nil, errors.New("the stored log-in is damaged")
	}
	return b, nil
}

func damaged(l *Login) bool {
	if l == nil || l.Tokens == nil {
		return true
	}
	for _, t := range l.Tokens {
		if t == nil {
			return true
		}
	}
	return false
}

// Write returns once the book is on disk.
func (s Shelf) Write(b *Book) error {
	data, err := json.Marshal(b)
	if err != nil {
		return err
	}
	return s.store.Put(store.Login, s.name, data)
}

// Delete removes the book, even one that can't be read.
func (s Shelf) Delete() error { return s.store.Delete(store.Login, s.name) }

// Clone returns a copy that can be changed.
func (l *Login) Clone() *Login {
	copied := *l
	copied.Tokens = map[string]*Token{}
	for place, t := range l.Tokens {
		copied.Tokens[place] = new(*t)
	}
	return &copied
}
