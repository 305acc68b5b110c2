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
	"github.com/postern/postern/policy"
)

const (
	// maxLoginMessage bounds a request to a captured endpoint, and its reply.
	maxLoginMessage = 1 << 20
	// visitTime bounds the wait for a reply, during which the log-in is locked.
	visitTime = time.Minute

	deviceCodeGrant   = "urn:ietf:params:oauth:grant-type:device_code"
	tokenTradingGrant = "urn:ietf:params:oauth:grant-type:token-exchange"
)

// presented are the fields of a request that hold a token.
var presented = []string{capture.RefreshToken, "subject_token", "actor_token", "token"}

// A visit is one request to a captured endpoint.
type visit struct {
	*loginCapture
	url     string
	request *http.Request
	arrived time.Time
	asked   capture.Message // empty at a key URL
	book    *capture.Book

	// What the request renews or revokes, if anything, and by which placeholder.
	subject     *capture.Login
	token       *capture.Token
	placeholder string
}

// visit holds the lock from reading a refresh token to storing the next.
func (c *loginCapture) visit(url string, u Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	v := &visit{loginCapture: c, url: url, request: r, arrived: time.Now()}
	var body []byte
	if r.Body != nil {
		// Before the lock, or a slow client could hold other runs up.
		var err error
		if body, err = io.ReadAll(io.LimitReader(r.Body, maxLoginMessage+1)); err != nil {
			return nil, err
		}
	}
	if reason, why := v.readRequest(body); why != "" {
		return v.refuse(reason, why), nil
	}
	unlock, err := v.open()
	if err != nil {
		return nil, c.storeFailed(r.Context(), err)
	}
	defer unlock()
	if err := c.swapHeaders(u, r, v.book); err != nil {
		return nil, err
	}
	if resp, err := v.swapFields(); resp != nil || err != nil {
		return resp, err
	}
	// A code or a refresh token works once, so it is not spent where its reply can't be kept.
	// This also stores a refresh that could not be stored before.
	if err := v.write(); err != nil {
		return nil, c.storeFailed(r.Context(), err)
	}
	if resp := v.repeatAnswer(); resp != nil {
		return resp, nil
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	// From here on the reply is needed, whether or not the client waits for it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), visitTime)
	defer cancel()
	resp, err := next.RoundTrip(v.outbound(ctx, body))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return v.answer(resp)
}

// readRequest says why the request must not be sent, if so.
func (v *visit) readRequest(body []byte) (reason audit.Reason, why string) {
	if len(body) > maxLoginMessage {
		return audit.InvalidInput, "its body is too long for a log-in"
	} else if slices.Contains(v.Capture.KeyURLs, v.url) {
		return "", ""
	}
	var ok bool
	if v.asked, ok = capture.Parse(body); !ok {
		return audit.InvalidInput, "its body is neither a form nor a JSON object"
	}
	if name := v.asked.Unclear(append([]string{"grant_type"}, presented...)...); name != "" {
		return audit.InvalidInput, "its " + name + " must be given once, as text, by that very name"
	}
	if why := v.misplaced(); why != "" {
		return audit.InvalidInput, why
	}
	if v.Foreign == policy.PassForeign {
		return "", ""
	}
	// The others log in with no person there, by a key that the client has from elsewhere.
	if !slices.Contains([]string{"", "authorization_code", deviceCodeGrant, capture.RefreshToken, tokenTradingGrant}, v.asked.Text("grant_type")) {
		return audit.ForeignKey, "its grant rests on a key that is not postern's"
	}
	for _, name := range presented {
		// Anyone may end a log-in, such as one that was made before it was captured.
		if text := v.asked.Text(name); text != "" && !v.recognises(text) && v.url == v.Capture.TokenURL {
			return audit.ForeignKey, "its " + name + " is not from a log-in that postern captured; log in again inside"
		}
	}
	return "", ""
}

// misplaced says why a placeholder can't be swapped where it is, if so. The server would
// ignore it there, and its reply be taken for a refresh or the end of that log-in.
func (v *visit) misplaced() string {
	revokes := v.url == v.Capture.RevokeURL
	for _, name := range presented {
		if v.recognises(v.asked.Text(name)) && (name == "token") != revokes {
			return "this endpoint takes no token in " + name
		}
	}
	grant := v.asked.Text("grant_type")
	refreshes := grant == capture.RefreshToken || grant == "" && v.asked.Fields["code"] == nil && v.asked.Fields["device_code"] == nil
	if !refreshes && v.recognises(v.asked.Text(capture.RefreshToken)) {
		return "a refresh token goes only with grant_type=refresh_token"
	}
	return ""
}

func (v *visit) open() (unlock func(), err error) {
	shelf, err := v.shelf()
	if err != nil {
		return nil, err
	}
	if unlock, err = shelf.Lock(v.request.Context()); err != nil {
		return nil, err
	}
	if v.book, err = v.read(); err != nil {
		unlock()
	}
	return unlock, err
}

func (v *visit) write() error {
	shelf, _ := v.shelf() // open has seen it
	return shelf.Write(v.book)
}

// swapFields puts the tokens in the request. It returns a reply if that is not to be sent.
func (v *visit) swapFields() (*http.Response, error) {
	revokes := v.url == v.Capture.RevokeURL
	for _, name := range presented {
		placeholder := v.asked.Text(name)
		if !v.recognises(placeholder) {
			continue
		}
		l, t, err := v.find(v.book, placeholder)
		switch {
		case err != nil && revokes:
			return v.revoked(), nil // as RFC 7009 has it for a token that is not valid
		case err != nil:
			return nil, err
		case !revokes && (name == capture.RefreshToken) != (t.Field == capture.RefreshToken):
			return v.refuse(audit.InvalidInput, fmt.Sprintf("its %s holds the placeholder of the %s", name, t.Field)), nil
		case revokes || name == capture.RefreshToken:
			v.subject, v.token, v.placeholder = l, t, placeholder
		}
		v.asked.Fields[name] = t.Value
	}
	return nil, nil
}

func (v *visit) outbound(ctx context.Context, body []byte) *http.Request {
	r := v.request.Clone(ctx)
	if v.asked.Fields != nil {
		var mediaType string
		body, mediaType = v.asked.Encode()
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

// refuse answers as an OAuth server would. Select can't refuse it, as that sees no body.
func (v *visit) refuse(reason audit.Reason, why string) *http.Response {
	q, _ := policy.ParseRequest("POST " + v.url) // the policy has checked it
	_, _ = v.broker.record(explain.Citing(audit.Event{
		Kind: audit.HTTP, Decision: audit.Deny, Host: q.Target.Host.String(), Port: q.Target.Port, Method: q.Method, Path: q.Path,
		Reason: reason, Message: why, Credential: v.Name,
	}, v.Rule)) // it is refused either way
	resp := v.reply(http.StatusForbidden, nil, oauthComplaint("access_denied", "blocked: "+why))
	resp.Header.Set("Proxy-Status", "postern; error=http_request_denied")
	return resp
}
