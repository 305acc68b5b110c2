package proxy

import (
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/proxy/internal/sniff"
)

// A trail is an allowed decision that is in the log. What follows from the
// decision is recorded through it.
type trail struct {
	proxy   *Proxy
	event   audit.Event
	started time.Time
	from    net.Conn // the client; may be nil
}

// open records a decision. Unless the failure is nil, nothing may be sent.
func (p *Proxy) open(e audit.Event, from net.Conn) (trail, *failure) {
	if e.Program == "" {
		e.Program = p.recordedProgram(from)
	}
	if e.Blocked() && e.Program == "" {
		e.Program = p.program(from)
	}
	if client, ok := from.(*sniff.Conn); ok && client.Guest != nil {
		e.Client = client.Guest.Client
	}
	var err error
	e.Seq, err = p.config.Record(e)
	switch {
	case e.Blocked():
		f := refusal(e)
		return trail{}, &f
	case err != nil:
		p.config.Logger.Error("can't write the log", "error", err)
		e.Message = "postern can't write its log, and does nothing unrecorded"
		return trail{}, &failure{status: http.StatusServiceUnavailable, code: "proxy_internal_error", event: e}
	}
	return trail{p, e, time.Now(), from}, nil
}

func denied(e audit.Event, reason audit.Reason, message string) audit.Event {
	e.Decision, e.Reason, e.Message = audit.Deny, reason, message
	return e
}

func (p *Proxy) refuse(e audit.Event, from net.Conn) failure {
	_, f := p.open(e, from)
	return *f
}

func (p *Proxy) refuseInvalid(e audit.Event, message string) failure {
	return p.refuse(denied(e, audit.InvalidInput, message), nil)
}

// refuse takes the decision back, now that more is known.
func (t *trail) refuse(reason audit.Reason, message string) failure {
	return t.takeBack(denied(t.event, reason, message))
}

// failed records why nothing came from upstream.
func (t *trail) failed(err error) failure {
	if refused, ok := errors.AsType[*dial.RefusedError](err); ok {
		e := explain.Decided(t.event, refused.Decision)
		e.Address, e.Credential = refused.Address.String(), ""
		return t.takeBack(e)
	}
	if refused, ok := errors.AsType[*dial.GatewayError](err); ok && refused.Refuses() {
		f := t.takeBack(denied(explain.Citing(t.event, nil), audit.Upstream, refused.Error()))
		if refused.Status == http.StatusTooManyRequests {
			f.status, f.retryAfter = refused.Status, refused.RetryAfter
		}
		return f
	}
	f := diagnose(err)
	if f.event.Reason == audit.TooMany {
		t.proxy.pools.keepOnly(nil) // what is idle makes room for the next try
	}
	return t.report(f)
}

// report records a failure as the result.
func (t *trail) report(f failure) failure {
	f.event.Status = f.status
	f.event = t.finish(f.event)
	return f
}

// finish records the result, and returns it as it was recorded.
func (t *trail) finish(result audit.Event) audit.Event {
	result.Kind, result.Of = audit.Result, t.event.Seq
	result.Host, result.Port = t.event.Host, t.event.Port
	result.Millis = float64(time.Since(t.started).Microseconds()) / 1000
	// It has happened, so there is nothing left to stop.
	if _, err := t.proxy.config.Record(result); err != nil {
		t.proxy.config.Logger.Error("can't write the log", "error", err)
	}
	return result
}
