// Package secret fetches secrets from where a policy says they are kept.
package secret

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

const (
	// MaxSize is the most bytes that a secret can have.
	MaxSize = 64 << 10
	// longTTL is for what another program or a server is asked for.
	longTTL = 5 * time.Minute
	// shortTTL is for files, the store and failures.
	shortTTL = time.Second
)

// Redacted is what stands in the place of a secret.
const Redacted = redact.Mark

// A Value can't be printed by accident: fmt shows a function as an address,
// even in an unexported field, where it would not call String.
type Value struct{ Reveal func() string }

func (Value) String() string { return Redacted }

// Places are how secrets are reached.
type Places struct {
	Environ []string     // where env sources look, and what command sources run with
	Client  *http.Client // for postern's own requests; it may be nil
}

// NewValue wraps a secret.
func NewValue(text string) Value { return Value{func() string { return text }} }

// A Source fetches one secret when it is needed, once however many want it.
type Source struct {
	policy.SecretSource
	Places
	// Text lets the secret have several lines, as a key file does. Otherwise it must fit in a header.
	Text bool

	mu     sync.Mutex
	latest *fetching

	store *store.Store // used only by the one fetching that runs
}

// A fetching goes on when those who wait for it leave, so that a client that
// times out and tries again finds the answer.
type fetching struct {
	done    chan struct{} // closed once the rest is set
	value   Value
	err     error
	expires time.Time
}

// String leaves a command's arguments out, since the sandbox reads the errors.
func (s *Source) String() string {
	if s.Command != nil {
		return "the command " + filepath.Base(s.Command[0])
	}
	return s.SecretSource.String()
}

// Get returns the secret. No error holds it.
func (s *Source) Get(ctx context.Context) (Value, error) {
	f := s.current()
	select {
	case <-f.done:
		return f.value, f.err
	case <-ctx.Done():
		return Value{}, ctx.Err()
	}
}

// Drop forgets a secret that its server has rejected, so that Get fetches anew.
func (s *Source) Drop(rejected Value) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.latest; f != nil && f.ended() && f.err == nil && f.value.Reveal() == rejected.Reveal() {
		s.latest = nil
	}
}

func (s *Source) current() *fetching {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.latest; f != nil && (!f.ended() || time.Now().Before(f.expires) && time.Now().Before(f.expires.Round(0))) {
		return f
	}
	f := &fetching{done: make(chan struct{})}
	s.latest = f
	go func() {
		defer close(f.done)
		ttl := shortTTL
		if f.value, f.err = s.fetch(); f.err == nil && (s.Command != nil || s.KeyringService != "" || s.VaultPath != "") {
			ttl = longTTL
		}
		f.expires = time.Now().Add(ttl) // by both clocks: one can be set back, and the other stops while a laptop sleeps
	}()
	return f
}

func (f *fetching) ended() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (s *Source) fetch() (Value, error) {
	raw, err := s.read()
	if err != nil {
		return Value{}, err
	}
	text, err := textfile.Decode(raw)
	if s.Key != "" {
		text = valueOf(s.Key, text)
	}
	switch text = textfile.Trim(text); {
	case err != nil:
		return Value{}, fmt.Errorf("%s is not text", s)
	case len(text) > MaxSize:
		return Value{}, fmt.Errorf("%s is larger than %d KiB", s, MaxSize>>10)
	case text == "":
		return Value{}, fmt.Errorf("%s is empty", s)
	case !s.Text && !httpguts.ValidHeaderFieldValue(text):
		return Value{}, fmt.Errorf("%s must give the key alone, on one line", s)
	}
	return NewValue(text), nil
}

// valueOf reads the last KEY=value line of a .env, .npmrc or other such file.
func valueOf(key, text string) string {
	found := ""
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimPrefix(textfile.Trim(line), "export "), "=")
		if textfile.Trim(name) != key {
			continue
		}
		if value = textfile.Trim(value); strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
			found, _, _ = strings.Cut(value[1:], value[:1])
		} else {
			found, _, _ = strings.Cut(strings.ReplaceAll(value, "\t", " "), " #")
		}
	}
	return found
}

func (s *Source) read() ([]byte, error) {
	switch {
	case s.Env != "":
		value, ok := environ.Lookup(s.Environ, s.Env)
		if !ok {
			return nil, fmt.Errorf("%s was not set when postern started", s.Env)
		}
		return []byte(value), nil
	case s.File != "":
		// A sandbox could have made a link there, to another project's file.
		if route, err := fspath.Resolve(s.File); s.InWorkspace && (err != nil || route.Links != nil) {
			return nil, fmt.Errorf("%s is reached through a symbolic link in the workspace; name the file itself", s)
		}
		raw, err := textfile.Read(s.File, MaxSize)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			return nil, fmt.Errorf("%s: %w", s, pathErr.Err)
		}
		return raw, err
	case s.Store != "":
		return s.readStore()
	case s.KeyringService != "":
		return s.readKeyring()
	case s.VaultPath != "":
		return s.readVault()
	}
	return s.run()
}

// Missing reports whether a source is sure to give nothing, as far as can be
// told without reading a secret, and what to do about it if that is not plain.
func Missing(s policy.SecretSource, env []string) (missing bool, fix string) {
	switch {
	case s.Env != "":
		value, _ := environ.Lookup(env, s.Env)
		return value == "", ""
	case s.File != "":
		_, err := os.Stat(s.File)
		return err != nil, ""
	case s.Store != "":
		return missingFromStore(s.Store, env)
	case s.VaultPath != "":
		_, found := vaultToken(env)
		return !found, vaultLoginAdvice
	}
	return false, ""
}
