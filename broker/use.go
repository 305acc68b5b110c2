package broker

import (
	"net/http"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/policy"
)

// A Use is what the broker does for one request. The zero Use does nothing.
type Use struct {
	// Credential is the one that is added, or nil.
	Credential *policy.Credential
	// Withheld is the one whose placeholder the request holds, if it goes without a secret.
	Withheld *policy.Credential

	holder *holder
	atHost []*holder
	taken  http.Header // the key headers that had a placeholder, as the client sent them
}

// Scrubs reports whether the reply is searched for secrets, as every reply from
// a credential's host is. The headers of an interim reply are not, and must be dropped.
func (u Use) Scrubs() bool { return u.atHost != nil }

// Send adds the secret to r, which it may change, and sends it with next. The
// caller must send it to none but the target that Select was told of, and must
// have removed hop-by-hop headers already.
func (u Use) Send(r *http.Request, next http.RoundTripper) (resp *http.Response, err error) {
	if !u.Scrubs() {
		return next.RoundTrip(r)
	}
	scrub.AskPlainly(r.Header)
	fence := u.cookieFence()
	fence.clearRequest(u, r)
	if u.holder == nil {
		resp, err = next.RoundTrip(r)
	} else {
		// A server that trusts these might carry the secret to another host.
		for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
			delete(r.Header, name)
		}
		resp, err = u.holder.scheme.send(u, r, next)
	}
	if err != nil {
		return nil, err
	}
	fence.clearReply(u, resp)
	known := &u.atHost[0].broker.known
	for _, h := range u.atHost {
		// The host may have them from an earlier run.
		for _, source := range h.atHand {
			if value, err := source.Get(r.Context()); err == nil {
				known.add(h, value, h.placeholder)
			}
		}
	}
	if err := scrub.Current(known.current).Reply(resp); err != nil {
		resp.Body.Close()
		return nil, &Error{audit.Encoding, err.Error()}
	}
	fence.guardTrailer(resp)
	return resp, nil
}
