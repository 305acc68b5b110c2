// Step 3 of 5: decide on an HTTP request, choose its credential, and log the decision.

package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/policy"
)

// A request is one HTTP request from a client, with what has been decided about it.
type request struct {
	proxy   *Proxy
	w       http.ResponseWriter
	in      *http.Request
	conn    *httpConn
	subject policy.Request // in, as the policy sees it
	body    *payload.Body  // nil unless a rule has needed to look into the body
	watch   watch
	inside  bool // its target is on the client's own loopback, where the policy has no say
	renamed bool // its target is the host's loopback, as a rule names that, and not as the client did

	// decide sets the rest, anew each time that it is called.
	policy  *policy.Policy
	grants  []*policy.Rule // the rules that allow the request
	metered []*policy.Rule // the rules whose rate limits it counts against
	use     broker.Use     // adds the credential, if there is one
	matched bool           // a rule has judged its parameters or headers
	header  http.Header    // the client's, without placeholders and whatever else must not go upstream
	url     url.URL        // likewise
}

// serveRequest decides on one request, logs the decision, and forwards the request or refuses it.
func (p *Proxy) serveRequest(w http.ResponseWriter, in *http.Request, h *httpConn) {
	subject, err := parseRequest(in, h)
	if err != nil {
		p.refuse(denied(h.newEvent(in), audit.InvalidInput, err.Error()), h.client).write(w, in)
		return
	}
	r := &request{proxy: p, w: w, in: in, conn: h, subject: subject}
	if h.within == nil {
		r.subject.Target, r.inside = h.client.routeLoopback(subject.Target)
		r.renamed = r.subject.Target != subject.Target
	}
	defer r.releaseBody()
	e := r.decide()
	for e.Decision == audit.Ask {
		if reading := r.content().In(payload.Kubernetes); reading != nil {
			e.Args = reading.Args
		}
		e = p.ask(waiter{ctx: in.Context(), client: h.client, current: r.snapshot()}, e, r.decide)
	}
	// Rate limits come last, so that only a request that is really sent counts against them.
	e, retryAfter := p.rates.apply(e, r.metered)
	entry, refused := p.logDecision(e, h.client)
	if refused != nil {
		refused.retryAfter = retryAfter
		r.refuse(refused)
		return
	}
	if r.lfsRule() != nil {
		delete(r.header, "Accept-Encoding") // the proxy reads the reply too
	}
	r.forward(entry)
}

// parseRequest returns what the policy needs to know of a request, apart from its body.
func parseRequest(r *http.Request, h *httpConn) (policy.Request, error) {
	q := policy.Request{Method: r.Method, Path: rawPath(r), WebSocket: upgradeOf(r) == "websocket"}
	q.Query, q.Header, q.HasBody = r.URL.RawQuery, r.Header, r.ContentLength != 0
	for _, name := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		for _, value := range r.Header[name] {
			q.Overrides = append(q.Overrides, strings.Split(strings.ReplaceAll(value, " ", ""), ",")...)
		}
	}
	// net/http lets these through in HTTP/2, and an HTTP/1 server could then read another path than the rules have.
	if !httpguts.ValidHeaderFieldName(r.Method) || strings.Contains(r.RequestURI, " ") {
		return q, errors.New("its method is not valid, or its URL has a space")
	}
	if r.URL.Opaque != "" {
		return q, errors.New("its URL has no path")
	}
	if h.within != nil {
		q.Target, q.TLS = h.within.target, h.within.underTLS != nil
		return q, nil
	}
	// For an absolute URL, net/http has put the URL's host in r.Host, whatever the
	// Host header said. That is also the Host that goes upstream.
	var port uint16
	switch r.URL.Scheme {
	case "", "http", "ws":
		port = httpPort
	case "https", "wss":
		port, q.TLS = httpsPort, true
	default:
		return q, errors.New("only http and https URLs are carried")
	}
	var err error
	q.Target, err = policy.ParseTarget(r.Host, port)
	return q, err
}

// decide makes every check but the rate limits, and returns the decision as an event.
// So the user is asked only about a request that could be sent.
func (r *request) decide() audit.Event {
	p, target, within := r.proxy, r.subject.Target, r.conn.within
	p.watched.mark(&r.watch)
	r.policy, r.header, r.url = p.config.Policy(), r.in.Header, *r.in.URL
	if r.inside {
		return r.checkProtocol(allowInside(r.conn.newEvent(r.in), target))
	}
	d, atHost := r.applyPolicy(), r.policy.CredentialsAt(target)
	if slices.ContainsFunc(atHost, func(c *policy.Credential) bool { return d.Verdict != policy.Allow || d.Rule.Widens(c.Name) }) {
		// The placeholders in the request show which credential the remedy should name.
		r.subject.Placeholders = p.config.Broker.Named(r.in, atHost)
		d = r.applyPolicy()
	}
	d = p.denyUpstreamProxy(target, p.redirects.decideRequest(r, d))
	if r.grants = d.Grants; d.Verdict == policy.Ask {
		r.header = r.in.Header.Clone() // the original is decided on again after the answer
	}

	e := explain.Decided(r.conn.newEvent(r.in), d)
	e.Host, e.Port, e.WebSocket = target.Host.String(), target.Port, r.subject.WebSocket
	e.Refs, e.Operations = r.content().Logged()
	if d.Verdict == policy.Ask && !d.Inspect && within != nil && within.entry.event.Reason == audit.Approved {
		e.Decision, e.Reason, e.Message, e.Question = audit.Allow, audit.Approved, "its connection was approved", within.entry.event.Question
	}
	if e = r.checkProtocol(e); e.Blocked() {
		return e
	}
	return r.selectCredential(e, d, atHost)
}

// checkProtocol returns e, or a refusal if the request could get past the policy in some other way.
func (r *request) checkProtocol(e audit.Event) audit.Event {
	switch upgrade := upgradeOf(r.in); {
	case (r.conn.within != nil || r.renamed) && !hostHeaderFits(r.in.Host, r.subject.Target):
		return denied(e, audit.HostHeader, fmt.Sprintf("its Host header names another server, %.100q", r.in.Host))
	case r.content().OverBudget():
		return denied(e, audit.TooMany, "too many bodies are being checked at once; try again")
	case e.Blocked():
	case e.Decision == audit.Ask && r.content().Abridged():
		return denied(e, audit.InvalidInput, "it needs approval, and has too many refs to show; push fewer at a time")
	case r.in.Method == http.MethodConnect:
		return denied(e, audit.Protocol, "CONNECT within a connection would be a tunnel past the policy")
	case upgrade == "h2c" || strings.HasPrefix(upgrade, "tls/"):
		// These upgrades are optional, and Java's clients offer them with every plain request.
		delete(r.header, "Upgrade")
		delete(r.header, "Http2-Settings")
	case upgrade != "" && upgrade != "websocket":
		return denied(e, audit.Protocol, "only an upgrade to WebSocket is carried")
	}
	return e
}

// selectCredential has the broker choose a credential, and returns e with that choice
// in it, or the broker's refusal. The broker removes placeholders from r.header and r.url.
func (r *request) selectCredential(e audit.Event, d policy.Decision, atHost []*policy.Credential) audit.Event {
	var refused *broker.Refusal
	view := &http.Request{Method: r.in.Method, Host: r.subject.Target.String(), URL: &r.url, Header: r.header, ContentLength: r.in.ContentLength}
	if r.use, refused = r.proxy.config.Broker.Select(view, d.Credentials, atHost); refused != nil {
		return denied(explain.Citing(e, refused.Rule), refused.Reason, refused.Message)
	}
	if r.matched = d.ReadsFields; r.matched && r.cleaningChanges(d) {
		return denied(e, audit.InvalidInput, "a parameter or header that a rule checks holds a placeholder or a key, and would be removed")
	}
	r.metered = meteredRules(d, r.use.Credential)
	if c := r.use.Credential; c != nil {
		if e.Credential = c.Name; d.Verdict == policy.Allow {
			e = explain.Citing(e, c.Rule)
		}
	} else if c := r.use.Withheld; c != nil && (d.Verdict == policy.Allow && e.Message == "" || d.Verdict == policy.Ask) {
		e.Message = strings.TrimPrefix(e.Message+"; it goes without a secret, as "+c.Rule.ID()+" does not cover it", "; ")
	} else if c := r.use.Unset; c != nil {
		e.Message = strings.TrimPrefix(e.Message+"; its key is not postern's and is dropped, and postern has none in "+c.Secret.Env, "; ")
	}
	if d.Verdict == policy.Ask && e.Widens != e.Credential {
		e.Widens = "" // a lasting answer must not widen a credential that the question did not show
	}
	return e
}

// cleaningChanges reports whether d no longer holds for what the broker has left of the request's fields.
func (r *request) cleaningChanges(d policy.Decision) bool {
	q := r.subject
	q.Query, q.Header = r.url.RawQuery, r.header
	now := r.proxy.redirects.decideRequest(r, r.policy.Explain(q))
	return now.Verdict != d.Verdict || !slices.Equal(now.Credentials, d.Credentials) || !slices.Equal(now.Asks, d.Asks)
}

// upgradeOf returns the protocols that a request offers to switch to, in lower case.
func upgradeOf(r *http.Request) string {
	return strings.ToLower(strings.Join(r.Header["Upgrade"], ","))
}

// rawPath returns the path exactly as the client wrote it.
func rawPath(r *http.Request) string {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	if r.Method == http.MethodConnect {
		return "/"
	}
	if _, rest, absolute := strings.Cut(path, "://"); absolute && !strings.HasPrefix(path, "/") {
		_, path, _ = strings.Cut(rest, "/")
		return "/" + path
	}
	return path
}

// hostHeaderFits reports whether a Host header names target. The header may leave
// out the port, or be absent, as in HTTP/1.0.
func hostHeaderFits(header string, target policy.Target) bool {
	named, err := policy.ParseTarget(header, target.Port)
	return header == "" || err == nil && named.Port == target.Port && namesHost(named.Host.String(), target.Host)
}
