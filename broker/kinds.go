package broker

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// A kind is one sort of credential block.
type kind struct {
	is          func(*policy.Credential) bool
	newInjector func(*credential) injector
}

// kinds has a row for each kind of credential. The first row that matches is used.
var kinds = []kind{
	{func(c *policy.Credential) bool { return c.Database != nil }, newDatabaseLogin},
	{func(c *policy.Credential) bool { return c.OAuth != nil }, newOAuth},
	{func(c *policy.Credential) bool { return c.GitHubApp != nil }, newGitHubApp},
	{func(c *policy.Credential) bool { return c.AWS != nil }, newAWS},
	{func(c *policy.Credential) bool { return c.Google != nil }, newGoogle},
	{func(c *policy.Credential) bool { return c.Azure != nil }, newAzure},
	{func(c *policy.Credential) bool { return c.Capture != nil }, newCapture},
	{func(c *policy.Credential) bool { return c.Cookies != nil }, newCookieJar},
	{func(c *policy.Credential) bool { return c.Registry != nil }, newRegistry},
	{func(c *policy.Credential) bool { return c.ExecPlugin != nil }, newExecPlugin},
	{(*policy.Credential).IsCertificateOnly, newCertificateOnly},
	{func(*policy.Credential) bool { return true }, newStaticSecret},
}

// An injector puts one kind of credential into requests. The methods are listed in the order in which they are called.
type injector interface {
	// variables returns the environment variables that the client gets.
	variables() map[string]string

	// recognises reports whether text contains one of the credential's placeholders.
	recognises(text string) bool
	// intercepts reports whether r must go through this credential, whatever rule allows it and whatever key it has.
	intercepts(r *http.Request) bool
	// implicit reports whether the credential may be added to r although r has no placeholder.
	implicit(r *http.Request) bool
	// check may refuse a request for which the credential has been chosen. It must not read the body.
	check(u Use, r *http.Request) *Refusal
	// readsParam reports whether send needs a NAME=VALUE pair of the query, so that Select must leave it in place.
	readsParam(pair string) bool

	// filterRequest sees every request to the credential's hosts, also one that gets another credential or none.
	filterRequest(u Use, r *http.Request)
	// send adds the credential to r, which it may change, and sends it with next. It must put a secret on the
	// broker's scrubList before that secret is sent. A failure of its own is an *Error.
	send(u Use, r *http.Request, next http.RoundTripper) (*http.Response, error)
	// filterReply sees every reply from the credential's hosts, after it has been scrubbed.
	filterReply(u Use, resp *http.Response)
}

// defaults implements all of injector but send. It suits a credential with one placeholder, which is added to every
// request in its scope.
type defaults struct{ *credential }

func (d defaults) variables() map[string]string {
	if d.Env == "" {
		return nil
	}
	return map[string]string{d.Env: d.placeholder}
}

func (d defaults) recognises(text string) bool     { return strings.Contains(text, d.placeholder) }
func (defaults) intercepts(*http.Request) bool     { return false }
func (defaults) implicit(*http.Request) bool       { return true }
func (defaults) check(Use, *http.Request) *Refusal { return nil }
func (defaults) readsParam(string) bool            { return false }
func (defaults) filterRequest(Use, *http.Request)  {}
func (defaults) filterReply(Use, *http.Response)   {}

// A credential is a credential block of the policy, with the broker's state for it.
type credential struct {
	*policy.Credential
	broker       *Broker
	places       secret.Places // its Logger names the credential, and is never nil
	placeholder  string        // the same for credentials that set the same variable
	injector     injector
	handshakes   *handshakes
	localSources []*secret.Source // the env() and file() sources, which are cheap to read
}

func (b *Broker) newCredential(block *policy.Credential, placeholder string, places secret.Places) *credential {
	c := &credential{Credential: block, broker: b, placeholder: placeholder, places: places}
	c.places.Logger = b.config.Logger.With("credential", c.Name)
	c.handshakes = newHandshakes(c)
	for _, source := range c.Sources {
		if c.TLS.Key != nil && source.String() == c.TLS.Certificate.String() {
			continue // A certificate is public, and a server may send it back.
		} else if c.ExecPlugin.Reads(source) {
			continue // The hosts never get a plugin's setting, which may be an ordinary word.
		}
		for _, source := range append(secret.Prerequisites(source, places.Environ), source) {
			if source.Env != "" || source.File != "" {
				c.localSources = append(c.localSources, c.places.Source(&source, true))
			}
		}
	}
	c.injector = kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.is(block) })].newInjector(c)
	return c
}

// noSecret turns the reason why a secret can't be fetched into Send's error.
func (c *credential) noSecret(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	c.places.Logger.Debug("request failed for lack of a secret", "error", err)
	return &Error{audit.NoSecret, fmt.Sprintf("credential %q has no secret: %v", c.Name, err)}
}

// recordToken logs something that has happened to the credential's token. It ignores a failure of the audit log,
// because the event can't be undone and the proxy stops requests when the log fails.
func (c *credential) recordToken(reason audit.Reason, message string) {
	c.places.Logger.Debug(message, "event", reason)
	_, _ = c.broker.config.Record(explain.Citing(audit.Event{Kind: audit.Token, Credential: c.Name, Reason: reason, Message: message}, c.Rule))
}
