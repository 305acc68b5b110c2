// Package broker holds secrets, adds them to requests and takes them out of replies.
//
// A client gets a random placeholder in place of each key. For a request that
// the policy has allowed, Select reads the placeholders and says which
// credential is meant, and the Use that it returns sends the request:
//
//	use, refused := b.Select(r, decision.Credentials, pol.CredentialsAt(target))
//	…
//	resp, err := use.Send(r, transport)
//
// No method returns a secret, and no error holds one.
package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/placeholder"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/internal/secret/shareddb"
	"github.com/postern/postern/policy"
)

// Config is what a Broker needs.
type Config struct {
	// Policy has the credentials. Nil has none.
	Policy *policy.Policy
	// Environ is where env sources look, and what command sources run with. Its
	// HOME says where the secret store is.
	Environ []string
	// Workspace tells apart the sandboxes that share no home, and so no log-in.
	Workspace string
	// Record logs what happens to tokens. It may be nil.
	Record func(audit.Event) (uint64, error)
	// Shared keeps OAuth tokens and cookies for the replicas of postern serve. Others leave it nil.
	Shared *shareddb.DB
	// Tokens replaces Shared.
	Tokens TokenStore
	// Logger gets diagnostics. Nil drops them.
	Logger hclog.Logger
	// Seed, unless it is nil, makes the placeholders the same for every broker that has it.
	Seed []byte
}

// A TokenStore keeps OAuth tokens and cookies for several brokers, such as the
// replicas of a gateway. The data is secret, so the store must protect it.
type TokenStore interface {
	// Get returns an entry. The error is fs.ErrNotExist if there is none, and only then.
	Get(kind, name string) ([]byte, error)
	// Lock waits until the caller is the entry's only writer, among all the brokers.
	Lock(ctx context.Context, kind, name string) (TokenWriter, error)
	// CheckWritable returns the reason why a write would fail, or nil.
	CheckWritable() error
	// Failure returns the error of the latest operation without blocking. While it
	// is not nil, a request that has a valid token does not wait for the store.
	Failure() error
}

// A TokenWriter changes one entry of a TokenStore, and holds its lock until Unlock.
type TokenWriter = interface {
	Put([]byte) error
	Delete() error
	Unlock()
}

// A Broker is safe for concurrent use.
type Broker struct {
	policy    atomic.Pointer[policy.Policy]
	places    secret.Places
	shared    TokenStore
	workspace string
	record    func(audit.Event) (uint64, error)
	holders   []*holder // in the policy's order
	known     known
}

// A holder is a credential at work.
type holder struct {
	*policy.Credential
	broker *Broker
	// placeholder is shared by the credentials that share a variable.
	placeholder string
	scheme      scheme
	atHand      []*secret.Source // those of Sources that cost nothing to read
}

// A scheme is how one kind of credential gets onto a request.
type scheme interface {
	// variables returns what the client's environment gets.
	variables() map[string]string
	// recognises reports whether text has one of the scheme's placeholders in it.
	recognises(text string) bool
	// volunteers reports whether the credential is for r though r has no placeholder.
	volunteers(r *http.Request) bool
	// send may change r, and sends it with next. Before a secret leaves, the
	// broker's known must have it. A failure of its own is an *Error.
	send(u Use, r *http.Request, next http.RoundTripper) (*http.Response, error)
}

// A vetter is a scheme that may refuse a request for which it has been chosen.
type vetter interface {
	vet(u Use, r *http.Request) *Refusal
}

// A claimant is a scheme that some requests to its hosts must not go past,
// whatever rule allows them and whatever key they bring.
type claimant interface {
	claims(r *http.Request) bool
}

// An Error says why a request was not sent, or its reply not passed on.
type Error struct {
	Reason  audit.Reason
	Message string
}

func (e *Error) Error() string { return e.Message }

// New returns a broker. It reads no secret yet.
func New(c Config) *Broker {
	if c.Policy == nil {
		c.Policy = new(policy.Policy)
	}
	if c.Record == nil {
		c.Record = func(audit.Event) (uint64, error) { return 0, nil }
	}
	if c.Tokens == nil {
		c.Tokens = c.Shared.Tokens()
	}
	b := &Broker{shared: c.Tokens, workspace: c.Workspace, record: c.Record}
	b.SetPolicy(c.Policy)
	b.places = secret.Places{Environ: c.Environ, Client: dial.OwnClient(c.Policy, c.Environ)}
	byVariable := map[string]string{}
	for _, credential := range c.Policy.Credentials() {
		h := &holder{Credential: credential, broker: b, placeholder: byVariable[credential.Env]}
		if h.Env == "" || h.placeholder == "" {
			form, _ := placeholder.Parse(h.Shape) // the policy has checked it
			h.placeholder = form.Derive(c.Seed, cmp.Or(h.Env, h.Rule.ID()))
			byVariable[h.Env] = h.placeholder
		}
		for _, source := range h.Sources {
			for _, source := range append(secret.Prerequisites(source, c.Environ), source) {
				if source.Env != "" || source.File != "" {
					h.atHand = append(h.atHand, h.source(source, true))
				}
			}
		}
		switch {
		case h.OAuth != nil:
			h.scheme = newOAuth(h)
		case h.GitHubApp != nil:
			h.scheme = newGitHubApp(h)
		case h.AWS != nil:
			h.scheme = newAWS(h, c.Seed)
		case h.Capture != nil:
			h.scheme = newCapture(h)
		case h.Cookies != nil:
			h.scheme = newCookieJar(h)
		default:
			h.scheme = &placer{holder: h, supplier: h.source(h.Secret, false), fixed: h.Secret.Env != ""}
		}
		b.holders = append(b.holders, h)
	}
	return b
}

// SetPolicy replaces the policy after a reload. Load p with Config.Running set to the previous policy.
func (b *Broker) SetPolicy(p *policy.Policy) { b.policy.Store(p) }

// Follow is SetPolicy.
func (b *Broker) Follow(p *policy.Policy) { b.SetPolicy(p) }

// source returns a reader for one of the credential's secrets. text is as for secret.Source.
func (h *holder) source(s policy.SecretSource, text bool) *secret.Source {
	return &secret.Source{SecretSource: s, Places: h.broker.places, Text: text}
}

// noSecret wraps the reason why a secret can't be had.
func (h *holder) noSecret(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return &Error{audit.NoSecret, fmt.Sprintf("credential %q has no secret: %v", h.Name, err)}
}

// note logs something about the credential's token.
func (h *holder) note(reason audit.Reason, message string) {
	// It has happened, and a log that fails stops the requests themselves.
	_, _ = h.broker.record(explain.Citing(audit.Event{Kind: audit.Token, Credential: h.Name, Reason: reason, Message: message}, h.Rule))
}

// Placeholders returns the variables that a client should be given.
func (b *Broker) Placeholders() map[string]string {
	all := map[string]string{}
	for _, h := range b.holders {
		maps.Copy(all, h.scheme.variables())
	}
	return all
}

// Files returns the files that a client should be given, by path. Where
// several credentials name one file, it has the text of each.
func (b *Broker) Files() map[string][]byte {
	files := map[string][]byte{}
	for _, h := range b.holders {
		for path, template := range h.Files {
			text := strings.ReplaceAll(template, policy.PlaceholderMark, h.placeholder)
			if earlier := files[path]; len(earlier) > 0 && earlier[len(earlier)-1] != '\n' {
				text = "\n" + text
			}
			files[path] = append(files[path], text...)
		}
	}
	return files
}

// Mask replaces each env and file secret in text with its placeholder. It is
// for what the user passes in, where a shell may have expanded $TOKEN. No other
// source is asked for it.
func (b *Broker) Mask(text string) string {
	for _, h := range b.holders {
		for _, source := range h.atHand {
			if s, err := source.Get(context.Background()); err == nil && len(s.Reveal()) >= scrub.MinLength {
				replacement := secret.Redacted
				if h.Env != "" && source.SecretSource.String() == h.Secret.String() {
					replacement = h.placeholder
				}
				text = strings.ReplaceAll(text, s.Reveal(), replacement)
			}
		}
	}
	return text
}
