package proxy

import (
	"errors"
	"net/http"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/dial"
)

// A logEntry is a decision to allow that is in the log. Later events about the
// same connection or request are logged through it, so that they refer to it.
type logEntry struct {
	client  *client
	event   audit.Event
	started time.Time
}

// logDecision records the decision e about the client c. Traffic may go upstream only
// if the failure is nil, which means that e allows it and is in the log.
func (p *Proxy) logDecision(e audit.Event, c *client) (logEntry, *failure) {
	if e.Blocked() {
		return logEntry{}, p.refuse(e, c)
	}
	if err := p.record(&e, c); err != nil {
		p.config.Logger.Error("can't write the log", "error", err)
		e.Message = "postern can't write its log, and does nothing unrecorded"
		return logEntry{}, &failure{status: http.StatusServiceUnavailable, code: "proxy_internal_error", event: e}
	}
	return logEntry{c, e, time.Now()}, nil
}

// refuse records the refusal e, and returns what to tell the client. c may be nil.
func (p *Proxy) refuse(e audit.Event, c *client) *failure {
	_ = p.record(&e, c) // the traffic is refused either way
	return refusal(e)
}

func (p *Proxy) refuseInvalid(e audit.Event, message string) *failure {
	return p.refuse(denied(e, audit.InvalidInput, message), nil)
}

// record adds to the decision e what is known of the client, if c is not nil, and logs it.
func (p *Proxy) record(e *audit.Event, c *client) (err error) {
	if c != nil {
		if e.Client = c.name; e.Program == "" {
			e.Program = c.recordedProgram()
		}
		if e.Blocked() && e.Program == "" {
			e.Program = c.findProgram()
		}
	}
	if e.Seq, err = p.config.Record(*e); p.config.Logger.IsDebug() {
		// The path and the message are left out, because they can hold a token of the client's own.
		p.config.Logger.Debug("decided", "seq", e.Seq, "kind", e.Kind, "door", e.Door, "host", e.Host, "port", e.Port,
			"decision", e.Decision, "reason", e.Reason, "rule", e.Rule, "inspect", e.Inspect, "credential", e.Credential)
	}
	return err
}

// denied returns e as a refusal.
func denied(e audit.Event, reason audit.Reason, message string) audit.Event {
	e.Decision, e.Reason, e.Message = audit.Deny, reason, message
	return e
}

// overturn records the refusal e of traffic that the entry had allowed.
func (l *logEntry) overturn(e audit.Event) *failure {
	e.Of, e.Question = l.event.Seq, ""
	return l.client.proxy.refuse(e, l.client)
}

// failed records why nothing came from upstream. An error from the address guard or
// from a gateway's policy is a refusal, and any other is the entry's result.
func (l *logEntry) failed(err error) *failure {
	if refused, ok := errors.AsType[*dial.RefusedError](err); ok {
		e := explain.Decided(l.event, refused.Decision)
		e.Address, e.Credential = refused.Address.String(), ""
		return l.overturn(e)
	}
	if refused, ok := errors.AsType[*dial.GatewayError](err); ok && refused.Refuses() {
		f := l.overturn(denied(explain.Citing(l.event, nil), audit.Upstream, refused.Error()))
		if refused.Status == http.StatusTooManyRequests {
			f.status, f.retryAfter = refused.Status, refused.RetryAfter
		}
		return f
	}
	f := diagnose(err)
	if f.event.Reason == audit.TooMany {
		l.client.proxy.pools.closeAll() // to make room for the client's next try
	}
	f.event.Status = f.status
	f.event = l.finish(f.event)
	return f
}

// finish records how the connection or request ended, and returns the event as it was recorded.
func (l *logEntry) finish(result audit.Event) audit.Event {
	result.Kind, result.Of = audit.Result, l.event.Seq
	result.Host, result.Port = l.event.Host, l.event.Port
	result.Millis = float64(time.Since(l.started).Microseconds()) / 1000
	config := &l.client.proxy.config
	if _, err := config.Record(result); err != nil {
		config.Logger.Error("can't write the log", "error", err) // the traffic is over, so there is nothing left to stop
	}
	if config.Logger.IsDebug() {
		config.Logger.Debug("ended", "seq", result.Of, "sent", result.Sent, "received", result.Received, "ms", result.Millis, "failure", result.Reason)
	}
	return result
}
