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
	// maxLogins bounds a record. A client that logs in anew has dropped its earlier placeholders.
	maxLogins = 64
)

// The fields of a reply in which OAuth and OpenID Connect put tokens.
const (
	AccessToken  = "access_token"
	RefreshToken = "refresh_token"
	IDToken      = "id_token"
)

// A Record has the log-ins of one workspace at one token endpoint.
type Record struct {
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
func (r *Record) Find(mark, audience string) (*Login, *Token) {
	for _, l := range r.Logins {
		for _, t := range l.Tokens {
			if t.Mark == mark && l.Audience == audience {
				return l, t
			}
		}
	}
	return nil, nil
}

// TokensIn returns the tokens that came in a field, however deep and however spelled, by their place.
func (l *Login) TokensIn(field string) []*Token {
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
func (r *Record) Put(l *Login) {
	r.Remove(l)
	r.Logins = append(r.Logins[max(0, len(r.Logins)+1-maxLogins):], l)
}

// Remove takes a log-in out.
func (r *Record) Remove(l *Login) {
	r.Logins = slices.DeleteFunc(r.Logins, func(other *Login) bool { return other.ID == l.ID })
}

// A Entry is where one Record is stored.
type Entry struct {
	store *store.Store
	name  string
}

// Open touches nothing. environ says where the store is.
func Open(environ []string, workspace, tokenURL string) (Entry, error) {
	s, err := store.Open(environ)
	return Entry{s, tokenURL + " " + workspace}, err
}

// Lock keeps every other writer out, in any process.
func (e Entry) Lock(ctx context.Context) (unlock func(), err error) {
	return e.store.Lock(ctx, store.Login, e.name)
}

// Read returns an empty record where there is none.
func (e Entry) Read() (*Record, error) {
	data, err := e.store.Get(store.Login, e.name)
	if errors.Is(err, fs.ErrNotExist) {
		return &Record{Version: version}, nil
	} else if err != nil {
		return nil, err
	}
	return parse(data)
}

func parse(data []byte) (*Record, error) {
	r := new(Record)
	err := json.Unmarshal(data, r) // it may quote the data
	if r.Version > version {
		return nil, errors.New("a newer postern has stored this log-in; upgrade")
	}
	if err != nil || r.Version != version || slices.ContainsFunc(r.Logins, damaged) {
		return nil, errors.New("the stored log-in is damaged")
	}
	return r, nil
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

// Write returns once the record is on disk.
func (e Entry) Write(r *Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return e.store.Put(store.Login, e.name, data)
}

// Delete removes the record, even one that can't be read.
func (e Entry) Delete() error { return e.store.Delete(store.Login, e.name) }

// Clone returns a copy that can be changed.
func (l *Login) Clone() *Login {
	copied := *l
	copied.Tokens = map[string]*Token{}
	for place, t := range l.Tokens {
		copied.Tokens[place] = new(*t)
	}
	return &copied
}
