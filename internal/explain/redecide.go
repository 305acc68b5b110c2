package explain

import (
	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

// Redecide returns the decision that pol would make for a logged look-up, connection or request.
func Redecide(pol *policy.Policy, e *audit.Event) (policy.Decision, bool) {
	host, err := policy.ParseHost(e.Host)
	target := policy.Target{Host: host, Port: e.Port}
	switch {
	case err != nil:
		return policy.Decision{}, false
	case e.Kind == audit.DNS:
		return pol.DecideName(host), true
	case e.Kind == audit.HTTP:
		tls := e.Port != 80 && e.Reason != audit.PlainHTTP
		content, _ := policy.DescribeContent(e.Refs, e.Operations)
		q := policy.Request{Target: target, TLS: tls, Method: e.Method, Overrides: e.Overrides, Path: e.Path, WebSocket: e.WebSocket, Content: content}
		if e.Widens != "" {
			q.Placeholders = []string{e.Widens}
		}
		d := pol.DecideRequest(q)
		return d, !d.ReadsFields || d.Verdict == policy.Allow // The log has no parameters or headers.
	}
	return pol.DecideConnection(target), true
}
