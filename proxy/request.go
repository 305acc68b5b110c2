package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/policy"
)

// serveRequest decides on one request and forwards it.
func (p *Proxy) serveRequest(w http.ResponseWriter, r *http.Request, s *session) {
	x := &exchange{ResponseWriter: w, in: r, session: s}
	defer x.releaseBody()
	e := p.decideRequest(x, s)
	var refused *failure
	if x.trail, refused = p.open(e, s.client); refused != nil {
		refused.retryAfter = x.retryAfter
		x.refuse(refused)
		return
	}
	if s.call != nil {
		defer s.call.dropSpare()
	}
	p.forward(x)
}

// decideRequest fills x in, and returns the event that says what becomes of the request.
func (p *Proxy) decideRequest(x *exchange, s *session) audit.Event {
	r := x.in
	e := audit.Event{Kind: audit.HTTP, Door: s.door, Host: r.Host, Method: r.Method, Path: rawPath(r)}
	var err error
	if x.request, err = readRequest(r, s); err != nil {
		return denied(e, audit.InvalidInput, err.Error())
	}
	q := x.request
	e.Host, e.Port, e.WebSocket = q.Target.Host.String(), q.Target.Port, q.WebSocket
	current := func() policy.Decision {
		q := q
		q.Content = x.content.Load()
		return p.config.Policy().Explain(q)
	}
	e = p.settle(waiter{ctx: r.Context(), client: s.client.Conn}, current, func() audit.Event { return p.examine(x, s, e) })
	if e.Blocked() {
		return e
	}
	if full, wait := p.rates.take(x.metered); full != nil {
		x.retryAfter, e.Credential = wait, ""
		return denied(explain.Citing(e, full), audit.Rate, fmt.Sprintf("%s allows %d requests in %v", full.ID(), full.Rate().Requests, full.Rate().Per))
	}
	return e
}

// examine decides all but the rate, so that the user is asked only about what could be sent.
func (p *Proxy) examine(x *exchange, s *session, e audit.Event) audit.Event {
	r, target := x.in, x.request.Target
	p.watched.begin(&x.permit)
	pol := p.config.Policy()
	x.policy, x.header, x.url = pol, r.Header, *r.URL
	d, atHost := x.explain(&p.bodies), pol.CredentialsAt(target)
	if d.Verdict != policy.Allow && atHost != nil {
		x.request.Placeholders = p.config.Broker.Named(r, atHost)
		d = x.explain(&p.bodies)
	}
	d = p.redirects.decideRequest(x, p.pastNoProxy(target, d))
	e.Refs, e.Operations = x.request.Content.Logged()
	if e, x.grants = explain.Decided(e, d), d.Grants; d.Verdict == policy.Ask {
		x.header = r.Header.Clone() // it is examined again after the answer
	}
	if d.Verdict == policy.Ask && !d.Inspect && s.call != nil && s.call.event.Reason == audit.Approved {
		e.Decision, e.Reason, e.Message, e.Question = audit.Allow, audit.Approved, "its connection was approved", s.call.event.Question
	}
	switch upgrade := upgradeOf(r); {
	case s.call != nil && !hostHeaderFits(r.Host, target):
		return denied(e, audit.HostHeader, fmt.Sprintf("its Host header names another server, %.100q", r.Host))
	case x.request.Content.Crowded():
		return denied(e, audit.TooMany, "too many bodies are being checked at once; try again")
	case e.Blocked():
		return e
	case e.Decision == audit.Ask && x.request.Content.Abridged():
		return denied(e, audit.InvalidInput, "it needs approval, and has too many refs to show; push fewer at a time")
	case r.Method == http.MethodConnect:
		return denied(e, audit.Protocol, "CONNECT within a connection would be a tunnel past the policy")
	case upgrade == "h2c" || strings.HasPrefix(upgrade, "tls/"):
		// These are only offers, which Java's clients make with every plain request.
		delete(x.header, "Upgrade")
		delete(x.header, "Http2-Settings")
	case upgrade != "" && upgrade != "websocket":
		return denied(e, audit.Protocol, "only an upgrade to WebSocket is carried")
	}

	var refused *broker.Refusal
	view := &http.Request{Method: r.Method, Host: target.String(), URL: &x.url, Header: x.header, ContentLength: r.ContentLength}
	if x.use, refused = p.config.Broker.Select(view, d.Credentials, atHost); refused != nil {
		return denied(explain.Citing(e, refused.Rule), refused.Reason, refused.Message)
	}
	x.metered = metered(d, x.use.Credential)
	if c := x.use.Credential; c != nil {
		if e.Credential = c.Name; d.Verdict == policy.Allow {
			e = explain.Citing(e, c.Rule)
		}
	} else if c := x.use.Withheld; c != nil && (d.Verdict == policy.Allow && e.Message == "" || d.Verdict == policy.Ask) {
		e.Message = strings.TrimPrefix(e.Message+"; it goes without a secret, as "+c.Rule.ID()+" does not cover it", "; ")
	}
	if d.Verdict == policy.Ask && e.Widens != e.Credential {
		e.Widens = "" // a lasting answer adds no credential that its question did not show
	}
	return e
}

func readRequest(r *http.Request, s *session) (policy.Request, error) {
	q := policy.Request{Method: r.Method, Path: rawPath(r), WebSocket: upgradeOf(r) == "websocket"}
	for _, name := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		for _, value := range r.Header[name] {
			q.Overrides = append(q.Overrides, strings.Split(strings.ReplaceAll(value, " ", ""), ",")...)
		}
	}
	if r.URL.Opaque != "" {
		return q, errors.New("its URL has no path")
	}
	if s.call != nil {
		q.Target, q.TLS = s.call.target, s.call.secure
		return q, nil
	}
	// For an absolute URL net/http has put its host in r.Host, whatever the
	// Host header said, and that is the Host that goes upstream.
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

// hostHeaderFits lets the header be absent, as in HTTP/1.0, or leave the port out.
func hostHeaderFits(header string, target policy.Target) bool {
	named, err := policy.ParseTarget(header, target.Port)
	return header == "" || err == nil && named.Port == target.Port && namesHost(named.Host.String(), target.Host)
}
