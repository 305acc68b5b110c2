package broker

import (
	"bytes"
	"io"
	"net/http"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/policy"
)

// ownReply returns a reply that the broker gives in the server's place.
func ownReply(r *http.Request, status int, mediaType string, body []byte) *http.Response {
	return &http.Response{
		StatusCode: status, Request: r, ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
		Header: http.Header{"Content-Type": {mediaType}},
	}
}

// refuseLate logs a refusal that only the body could show, after the proxy has logged the request as allowed. format
// puts the message in the service's own form of error.
func (c *credential) refuseLate(r *http.Request, refused *Refusal, mediaType string, format func(message string) []byte) (*http.Response, error) {
	e := explain.Citing(audit.Event{
		Kind: audit.HTTP, Decision: audit.Deny, Method: r.Method, Path: writtenPath(r),
		Reason: refused.Reason, Message: refused.Message, Credential: c.Name,
	}, refused.Rule)
	if target, err := policy.ParseTarget(r.URL.Host, 0); err == nil {
		e.Host, e.Port = target.Host.String(), target.Port
	}
	if _, err := c.broker.config.Record(e); err != nil {
		return nil, err
	}
	resp := ownReply(r, http.StatusForbidden, mediaType, format("postern: "+explain.Line(&e)))
	resp.Header.Set("Proxy-Status", "postern; error=http_request_denied")
	return resp, nil
}
