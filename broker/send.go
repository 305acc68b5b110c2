package broker

import (
	"net/http"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/policy"
)

// A Use is the result of Select: what the broker will do with one request. The zero Use sends a request unchanged.
type Use struct {
	// Credential is the credential that Send adds, or nil.
	Credential *policy.Credential
	// Withheld is set if the request had this credential's placeholder, but is out of its scope and gets no secret.
	Withheld *policy.Credential
	// Unset is a keyless credential for whose sake the client's own key was dropped, or nil.
	Unset *policy.Credential

	chosen  *credential   // the broker's state for Credential
	traded  *credential   // an API key that the request trades for the tokens that chosen captures
	voucher *credential   // the credential whose CAs are trusted for the target if none is chosen, or nil
	atHost  []*credential // all the credentials for the request's target
	taken   http.Header   // the key headers that Select removed because they had a placeholder
}

// Scrubs reports whether Send searches the reply for secrets, as it does for every reply from a credential's host.
// Send never sees an interim (1xx) reply, so if Scrubs is true the caller must not forward the headers of one.
func (u Use) Scrubs() bool { return u.atHost != nil }

// Send adds the secret to r, which it may change, sends r with next, and scrubs the reply. next must send r only to
// the target that Select was called for. The caller must have removed the hop-by-hop headers. next must set up TLS
// as HandshakeOf says for the request that it is given.
func (u Use) Send(r *http.Request, next http.RoundTripper) (resp *http.Response, err error) {
	if !u.Scrubs() {
		return next.RoundTrip(r)
	}
	if resp, err := u.answerSignIn(r); resp != nil || err != nil {
		return resp, err
	}
	handshake, err := u.handshake(r.Context())
	if err != nil {
		return nil, err
	}
	r = withHandshake(r, handshake)
	scrub.RestrictEncodings(r.Header)
	for _, c := range u.atHost {
		c.injector.filterRequest(u, r)
	}
	if u.chosen == nil {
		resp, err = next.RoundTrip(r)
	} else {
		// A server that trusts these headers might pass the secret on to another host.
		for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
			delete(r.Header, name)
		}
		resp, err = u.chosen.injector.send(u, r, next)
	}
	if err != nil {
		return nil, err
	}
	list := &u.atHost[0].broker.scrubList
	for _, c := range u.atHost {
		// The host may know these secrets from an earlier run, even if this one has not sent them.
		for _, source := range c.localSources {
			if value, err := source.Get(r.Context()); err == nil {
				list.add(c, value, c.placeholder)
			}
		}
	}
	if err := scrub.Current(list.current).Reply(resp); err != nil {
		resp.Body.Close()
		return nil, &Error{audit.Encoding, err.Error()}
	}
	for _, c := range u.atHost {
		c.injector.filterReply(u, resp)
	}
	return resp, nil
}
