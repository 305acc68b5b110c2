// Package broker keeps secrets away from a client. It adds them to the client's requests, and scrubs them from the replies.
//
// The client gets a random placeholder in place of each secret. For a request that the policy has allowed, Select
// looks for placeholders and chooses the credential. The Use that it returns then sends the request:
//
//	use, refused := b.Select(r, decision.Credentials, pol.CredentialsAt(target))
//	…
//	resp, err := use.Send(r, transport)
//
// No method returns a secret, and no error or log line contains one.
//
// The package links neither D-Bus nor a PostgreSQL driver. To use the desktop's keyring, import broker/secretservice.
// To share tokens between several brokers, set Config.Tokens.
//
// # Adding a kind of credential
//
// Package policy parses the kind's block into a field of policy.Credential. Here the kind needs one file, with a
// constructor for its injector, and one row in the table in kinds.go. A token that goes into a header needs only a
// supplier, as in github_app.go. Any other injector embeds defaults, implements send, and overrides what else it
// needs, as in cookies.go. Protocol code that postern login also uses goes in a package under internal/credential.
package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/kubeconfig"
	"github.com/postern/postern/internal/format/placeholder"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/policy"
)

// Config configures a Broker.
type Config struct {
	// Policy defines the credentials. If it is nil, there are none.
	Policy *policy.Policy
	// Environ is the environment that env() sources read and that command() sources run with. Its HOME and
	// XDG_STATE_HOME say where the secret store is. Most credentials need it: see Check.
	Environ []string
	// Workspace is the project's directory. Captured log-ins are stored separately for each workspace.
	Workspace string
	// ShareLogins lets the client use the log-in that a built-in preset shares between the user's workspaces.
	ShareLogins bool
	// Record writes an event to the audit log: a token was issued or refreshed, or a request was refused for its body.
	Record func(audit.Event) (uint64, error)
	// Tokens keeps OAuth tokens and cookies. If it is nil, they are kept in the secret store.
	Tokens TokenStore
	// Logger gets a debug line whenever a token is fetched, reused from the store, renewed or rejected, or can't be had.
	Logger hclog.Logger
	// Seed makes the placeholders the same in every broker that has the same seed. If it is nil, they are random.
	Seed []byte
}

// A TokenStore keeps OAuth tokens and cookies for several brokers, such as the replicas of a gateway. The data is
// secret, so the store must protect it.
type TokenStore interface {
	// Get returns an entry. The error is fs.ErrNotExist if there is none, and only then.
	Get(kind, name string) ([]byte, error)
	// Lock waits until the caller is the entry's only writer, among all the brokers.
	Lock(ctx context.Context, kind, name string) (TokenWriter, error)
	// CheckWritable returns the reason why a write would fail, or nil.
	CheckWritable() error
	// Failure returns the error of the latest operation without blocking. While it is not nil, a request that has a
	// valid token does not wait for the store.
	Failure() error
}

// A TokenWriter changes one entry of a TokenStore, and holds its lock until Unlock.
type TokenWriter = interface {
	Put([]byte) error
	Delete() error
	Unlock()
}

// A Broker manages the credentials of one policy. It is safe for concurrent use.
type Broker struct {
	config      Config
	credentials atomic.Pointer[[]*credential] // in the policy's order, and then those that Extend has added
	policy      atomic.Pointer[policy.Policy]
	scrubList   scrubList
}

// An Error says why Send did not send a request, or did not return its reply. It may be shown to the client.
type Error struct {
	Reason  audit.Reason
	Message string
}

func (e *Error) Error() string { return e.Message }

// New returns a broker. It reads no secret until a request needs one.
func New(config Config) *Broker {
	if config.Policy == nil {
		config.Policy = new(policy.Policy)
	}
	if config.Record == nil {
		config.Record = func(audit.Event) (uint64, error) { return 0, nil }
	}
	if config.Logger == nil {
		config.Logger = hclog.NewNullLogger()
	}
	b := &Broker{config: config, scrubList: scrubList{recent: map[*credential][]scrub.Pair{}, pinned: map[string]string{}, held: map[string]int{}}}
	b.credentials.Store(new([]*credential))
	b.Extend(config.Policy, config.Environ)
	b.SetPolicy(config.Policy)
	return b
}

// Extend adds the credentials of p that the broker lacks, which policy.Config.Admit has accepted. environ is their
// Config.Environ. One that has an earlier credential's variable, or no variable and its name, gets its placeholder,
// so that a client which has that can go on. Call Extend before SetPolicy, and from one goroutine at a time.
func (b *Broker) Extend(p *policy.Policy, environ []string) {
	all, placeholders := slices.Clone(b.all()), map[string]string{}
	key := func(c *policy.Credential) string {
		return cmp.Or(c.Env, string(c.Rule.Position().Layer)+" "+c.Rule.ID())
	}
	for _, c := range all {
		placeholders[key(c.Credential)] = c.placeholder
	}
	places := secret.Places{Environ: environ, Client: dial.OwnClient(p, environ)}
	for _, c := range p.Credentials() {
		if b.lookUp([]*policy.Credential{c}) != nil {
			continue
		}
		if placeholders[key(c)] == "" {
			form, _ := placeholder.Parse(c.Shape) // the policy has checked it
			placeholders[key(c)] = form.Derive(b.config.Seed, cmp.Or(c.Env, c.Rule.ID()))
		}
		all = append(all, b.newCredential(c, placeholders[key(c)], places))
	}
	b.credentials.Store(&all)
}

// all returns every credential that the broker has had. The caller must not change the list.
func (b *Broker) all() []*credential { return *b.credentials.Load() }

// Check returns an error if the broker could not serve one of p's credentials: because the broker was made for another
// policy, or because the credential needs Config.Environ and that was nil. It reads no secret and does no I/O.
func (b *Broker) Check(p *policy.Policy) error {
	// Variables, Vault, the keyring and the secret store are all found through the environment.
	needsEnviron := func(s policy.SecretSource) bool { return s.File == "" && s.Command == nil }
	for _, c := range p.Credentials() {
		if b.lookUp([]*policy.Credential{c}) == nil {
			return fmt.Errorf("the broker was not given %s; pass the same policy to broker.New", c.Rule.ID())
		}
		usesStore := c.Sources == nil && b.config.Tokens == nil
		if b.config.Environ == nil && (usesStore || slices.ContainsFunc(c.Sources, needsEnviron)) {
			return fmt.Errorf("%s needs an environment; set Environ in broker.Config, for example to os.Environ()", c.Rule.ID())
		}
	}
	return nil
}

// SetPolicy replaces the policy after a reload. Load p with policy.Config.Running set to the previous policy.
func (b *Broker) SetPolicy(p *policy.Policy) { b.policy.Store(p) }

// Placeholders returns the environment variables to give the client, by name. A credential that a reload has
// removed has none.
func (b *Broker) Placeholders() map[string]string {
	all := map[string]string{}
	for _, c := range b.lookUp(b.policy.Load().Credentials()) {
		maps.Copy(all, c.injector.variables())
	}
	return all
}

// PlaceholderFor returns the placeholder of the credential whose secret is source, or "" if there is none.
func (b *Broker) PlaceholderFor(source policy.SecretSource) string {
	for _, c := range b.all() {
		if c.Secret.String() == source.String() {
			return c.placeholder
		}
	}
	return ""
}

// Files returns the files with placeholders to give the client, by path. If several credentials name one file, their
// texts are joined unless they are the same, and kubeconfigs are merged.
func (b *Broker) Files() map[string][]byte {
	files := map[string][]byte{}
	for _, c := range b.all() {
		for path, template := range c.Files {
			text := strings.ReplaceAll(template, policy.PlaceholderMark, c.placeholder)
			if files[path] != nil && filepath.Base(filepath.Dir(path)) == ".kube" {
				if merged, ok := kubeconfig.Join(files[path], []byte(text)); ok {
					files[path] = merged
					continue
				}
			}
			if earlier := files[path]; string(earlier) == text {
				continue
			} else if len(earlier) > 0 && earlier[len(earlier)-1] != '\n' {
				text = "\n" + text
			}
			files[path] = append(files[path], text...)
		}
	}
	return files
}

// Mask replaces each env() and file() secret in text with its placeholder. It is for arguments and variables that the
// user passes to the client, in which a shell may have expanded $TOKEN. It runs no command and contacts no server.
func (b *Broker) Mask(text string) string {
	text = b.maskLogins(text)
	for _, c := range b.all() {
		for _, source := range c.localSources {
			if s, err := source.Get(context.Background()); err == nil && len(s.Reveal()) >= scrub.MinLength && strings.Contains(text, s.Reveal()) {
				replacement := secret.Redacted
				if c.Env != "" && source.SecretSource.String() == c.Secret.String() {
					replacement = c.placeholder
				}
				text = strings.ReplaceAll(text, s.Reveal(), replacement)
			}
		}
	}
	return text
}
