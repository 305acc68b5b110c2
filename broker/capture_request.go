package broker

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/capture"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/policy"
)

const (
	// maxLoginMessage is the size limit for a request to a captured endpoint, and for its reply.
	maxLoginMessage = 1 << 20
	// endpointTimeout bounds the wait for a reply, during which the log-ins are locked.
	endpointTimeout = time.Minute

	deviceCodeGrant    = "urn:ietf:params:oauth:grant-type:device_code"
	tokenExchangeGrant = "urn:ietf:params:oauth:grant-type:token-exchange"
)

// tokenFields are the fields of a request that can hold a token.
var tokenFields = []string{capture.RefreshToken, "subject_token", "actor_token", "token"}

// A tokenRequest is one request to an endpoint in a capture block: the token URL, the revoke URL, the poll URL
// or a key URL.
type tokenRequest struct {
	*loginCapture
	url     string
	request *http.Request
	arrived time.Time
	message capture.Message // the parsed body; empty at a key URL and the poll URL
	logins  *capture.Logins
	used    []*capture.Login // those whose tokens are in the request
	byUser  bool             // the request redeems a code from the user's own browser, and does nothing else

	// If the request refreshes or revokes a log-in, these are the log-in, its token, and the placeholder that the
	// client sent.
	subject     *capture.Login
	token       *capture.Token
	placeholder string
}

// sendToEndpoint sends a request to a captured endpoint, and stores the tokens in the reply. It holds the store's lock
// from reading a refresh token until its successor is stored, so that no two runs spend the same one.
func (c *loginCapture) sendToEndpoint(url string, u Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	q := &tokenRequest{loginCapture: c, url: url, request: r, arrived: time.Now()}
	var body []byte
	if r.Body != nil {
		// Read the body before taking the lock, or a slow client could block other runs.
		var err error
		if body, err = io.ReadAll(io.LimitReader(r.Body, maxLoginMessage+1)); err != nil {
			return nil, err
		}
	}
	if reason, why := q.readRequest(body); why != "" {
		return q.refuse(reason, why), nil
	}
	unlock, err := q.open()
	if err != nil {
		return nil, c.storeFailed(r.Context(), err)
	}
	defer unlock()
	if q.used, err = c.swapHeaders(u, r, q.logins); err != nil {
		return nil, err
	}
	if resp, err := q.swapFields(); resp != nil || err != nil {
		return resp, err
	}
	if resp, err := q.guardShared(); resp != nil || err != nil {
		return resp, err
	}
	// A code or a refresh token works only once, so check that the store is writable before spending it. This write
	// also saves a refresh that could not be stored earlier.
	if err := q.write(); err != nil {
		return nil, c.storeFailed(r.Context(), err)
	}
	if resp := q.repeatAnswer(); resp != nil {
		return resp, nil
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	q.swapCode()
	// From here on the reply must be stored, even if the client does not wait for it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), endpointTimeout)
	defer cancel()
	send := next.RoundTrip
	if u.traded != nil {
		send = func(r *http.Request) (*http.Response, error) { return u.traded.injector.send(u, r, next) }
	}
	resp, err := send(q.outbound(ctx, body))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return q.handleReply(resp)
}

// readRequest parses the body. If the request must not be sent, it says why.
func (q *tokenRequest) readRequest(body []byte) (reason audit.Reason, why string) {
	if len(body) > maxLoginMessage {
		return audit.InvalidInput, "its body is too long for a log-in"
	} else if slices.Contains(q.Capture.KeyURLs, q.url) || q.url == q.Capture.PollURL {
		return "", ""
	}
	var ok bool
	if q.message, ok = capture.Parse(body); !ok {
		return audit.InvalidInput, "its body is neither a form nor a JSON object"
	}
	if name := q.message.Ambiguous(append([]string{"grant_type"}, tokenFields...)...); name != "" {
		return audit.InvalidInput, "its " + name + " must be given once, as text, by that very name"
	}
	if why := q.misplaced(); why != "" {
		return audit.InvalidInput, why
	}
	// A preset passes keys only for the sake of other programs that use its hosts.
	if q.Foreign == policy.PassForeign && !origin.Preset.Is(q.Rule.Position().File) {
		return "", ""
	}
	// The other grants log in without a person, using a key that the client got elsewhere.
	if !slices.Contains([]string{"", "authorization_code", deviceCodeGrant, capture.RefreshToken, tokenExchangeGrant}, q.message.Text("grant_type")) {
		return audit.ForeignKey, "its grant rests on a key that is not postern's"
	}
	for _, name := range tokenFields {
		// Revoking a foreign token is allowed, since it may be from a log-in that was made before postern captured any.
		if text := q.message.Text(name); text != "" && !q.recognises(text) && q.url == q.Capture.TokenURL {
			return audit.ForeignKey, "its " + name + " is not from a log-in that postern captured; log in again inside"
		}
	}
	return "", ""
}

// misplaced returns a complaint if a placeholder is in a field that this request does not use. The server would ignore
// the field, and the broker would mistake its reply for a refresh or revocation of that log-in.
func (q *tokenRequest) misplaced() string {
	revokes := q.url == q.Capture.RevokeURL
	for _, name := range tokenFields {
		if q.recognises(q.message.Text(name)) && (name == "token") != revokes {
			return "this endpoint takes no token in " + name
		}
	}
	grant := q.message.Text("grant_type")
	refreshes := grant == capture.RefreshToken || grant == "" && q.message.Fields["code"] == nil && q.message.Fields["device_code"] == nil
	if !refreshes && q.recognises(q.message.Text(capture.RefreshToken)) {
		return "a refresh token goes only with grant_type=refresh_token"
	}
	return ""
}

func (q *tokenRequest) open() (unlock func(), err error) {
	entries, err := q.entries()
	if err != nil {
		return nil, err
	}
	if unlock, err = entries.Lock(q.request.Context()); err != nil {
		return nil, err
	}
	if q.logins, err = q.read(); err != nil {
		unlock()
	}
	return unlock, err
}

// write stores the record that the request is about.
func (q *tokenRequest) write() error {
	if q.subject == nil {
		return q.logins.Write(q.logins.Own)
	}
	return q.logins.Write(q.logins.RecordOf(q.subject))
}

// swapFields replaces the placeholders in the body with the real tokens. If it returns a reply, the request must not be
// sent.
func (q *tokenRequest) swapFields() (*http.Response, error) {
	revokes := q.url == q.Capture.RevokeURL
	for _, name := range tokenFields {
		placeholder := q.message.Text(name)
		if !q.recognises(placeholder) {
			continue
		}
		l, t, err := q.find(q.logins, placeholder)
		switch {
		case err != nil && revokes:
			return q.revoked(), nil // RFC 7009 answers so for a token that is not valid
		case err != nil:
			return nil, err
		case !revokes && (name == capture.RefreshToken) != (t.Field == capture.RefreshToken):
			return q.refuse(audit.InvalidInput, fmt.Sprintf("its %s holds the placeholder of the %s", name, t.Field)), nil
		case revokes || name == capture.RefreshToken:
			q.subject, q.token, q.placeholder = l, t, placeholder
		}
		q.message.Fields[name], q.used = t.Value, append(q.used, l)
	}
	return nil, nil
}

func (q *tokenRequest) outbound(ctx context.Context, body []byte) *http.Request {
	r := q.request.Clone(ctx)
	if q.message.Fields != nil {
		var mediaType string
		body, mediaType = q.message.Encode()
		r.Header.Set("Content-Type", mediaType)
		r.Header.Del("Content-Encoding")
	}
	r.Header.Del("Content-Length")
	r.Header.Del("Expect")
	r.Body, r.GetBody, r.ContentLength, r.TransferEncoding, r.Trailer = http.NoBody, nil, int64(len(body)), nil, nil
	if len(body) > 0 {
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	return r
}

// refuse logs a refusal that only the body could show, and answers as an OAuth server would.
func (q *tokenRequest) refuse(reason audit.Reason, why string) *http.Response {
	parsed, _ := policy.ParseRequest("POST " + q.url) // the policy has checked it
	_, _ = q.broker.config.Record(explain.Citing(audit.Event{
		Kind: audit.HTTP, Decision: audit.Deny, Host: parsed.Target.Host.String(), Port: parsed.Target.Port, Method: parsed.Method, Path: parsed.Path,
		Reason: reason, Message: why, Credential: q.Name,
	}, q.Rule)) // it is refused either way
	resp := q.reply(http.StatusForbidden, nil, oauthError("access_denied", "blocked: "+why))
	resp.Header.Set("Proxy-Status", "postern; error=http_request_denied")
	return resp
}
