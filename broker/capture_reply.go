package broker

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/capture"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/scrub"
)

// repeatTime is how long the answer to a refresh also serves those who missed it.
const repeatTime = 2 * time.Minute

// passedHeaders are all that is kept of a reply's header: a cookie or a Location may hold a token.
var passedHeaders = []string{"Date", "Retry-After", "Www-Authenticate"}

// answer stores the reply's tokens, and returns what the client gets instead.
func (v *visit) answer(resp *http.Response) (*http.Response, error) {
	m, readable := readLoginReply(resp)
	succeeded := resp.StatusCode/100 == 2
	switch {
	case succeeded && v.url == v.Capture.RevokeURL:
		if err := v.forget(); err != nil {
			return nil, err
		}
		return v.revoked(), nil
	case resp.StatusCode < http.StatusBadRequest && (!succeeded || !readable):
		return nil, &Error{audit.Encoding, "its reply may hold a token, and is not a form or a JSON object with a status of 2xx"}
	case !readable:
		return v.reply(resp.StatusCode, nil, oauthComplaint("server_error", "the reply is withheld, as it is neither a form nor a JSON object")), nil
	case !succeeded:
		m.ReplaceTokens(v.Capture.Fields, func(found capture.Found) string {
			v.broker.known.add(v.holder, secret.NewValue(found.Value), secret.Redacted)
			return secret.Redacted
		})
	default:
		if err := v.keep(m); err != nil {
			return nil, err
		}
	}
	// Send scrubs this, in case another field repeats a token.
	return v.reply(resp.StatusCode, resp.Header, m), nil
}

func readLoginReply(resp *http.Response) (capture.Message, bool) {
	// A set with no secret only unpacks.
	if scrub.NewSet(nil).Reply(resp) != nil || resp.StatusCode < http.StatusOK {
		return capture.Message{}, false
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxLoginMessage+1))
	m, ok := capture.Parse(body)
	return m, ok && err == nil && len(body) <= maxLoginMessage
}

// keep puts m's tokens on disk, and placeholders in m.
func (v *visit) keep(m capture.Message) error {
	l, event := v.subject, audit.Refreshed
	if l == nil {
		l, event = capture.New(v.Capture.Audience), audit.Captured
		l.ClientID, l.JSON = v.asked.Text("client_id"), v.asked.JSON
	}
	// A reply with no nested token renews those beside the spent one, wherever that was.
	moved := v.subject != nil
	m.ReplaceTokens(v.Capture.Fields, func(found capture.Found) string {
		moved = moved && !strings.Contains(found.Place, "/")
		return found.Value
	})
	fields := map[string]bool{}
	m.ReplaceTokens(v.Capture.Fields, func(found capture.Found) string {
		if fields[found.Field] = true; moved {
			found.Place = l.Successor(v.token, found)
		}
		return l.Keep(v.tag, found, v.Capture.Claims)
	})
	if len(fields) == 0 && m.Fields["error"] != nil {
		return nil // some servers tell a device to wait with a 200
	} else if len(fields) == 0 {
		return &Error{audit.Encoding, "its reply has no token that postern knows, so it may have another; name that in the capture block's fields"}
	}
	v.watchFor(l)
	if l.Renewed = time.Now(); v.subject != nil {
		// A later run may not know every token that this one would scrub from it.
		body, _ := m.Encode()
		l.Answer = &capture.Answer{Scope: v.asked.Text("scope"), Mark: v.token.Mark, Body: v.broker.known.current().String(string(body))}
	}
	v.book.Put(l)
	if err := v.write(); err != nil {
		if v.subject != nil {
			// The stored refresh token is spent, and the next refresh stores this one.
			v.mu.Lock()
			v.unsaved[l.ID] = l
			v.mu.Unlock()
		}
		return v.noSecret(v.request.Context(), errors.New("the new tokens are withheld: "+err.Error()))
	}
	v.note(event, "kept "+strings.Join(slices.Sorted(maps.Keys(fields)), ", ")+" from "+v.url)
	return nil
}

// forget drops what the server has revoked. A log-in outlives its access
// token, whose placeholder works again after a refresh.
func (v *visit) forget() error {
	if v.subject == nil || v.token.Field != capture.RefreshToken && v.subject.Holding(capture.RefreshToken) != nil {
		return nil
	}
	maps.DeleteFunc(v.subject.Tokens, func(_ string, t *capture.Token) bool { return t.Value == v.token.Value })
	if v.subject.Holding(capture.RefreshToken) == nil {
		v.book.Remove(v.subject)
	}
	if err := v.write(); err != nil {
		return v.storeFailed(v.request.Context(), err)
	}
	return nil
}

// repeatAnswer serves a refresh that another has just made needless: one that
// waited for the lock, or that brings a placeholder from before.
func (v *visit) repeatAnswer() *http.Response {
	l := v.subject
	if l == nil || l.Answer == nil || v.url != v.Capture.TokenURL || l.Answer.Scope != v.asked.Text("scope") {
		return nil
	}
	if l.Answer.Mark != "" && l.Answer.Mark != v.token.Mark {
		return nil
	}
	age := time.Since(l.Renewed)
	m, ok := capture.Parse([]byte(l.Answer.Body))
	if !ok || age < 0 || age > repeatTime || v.placeholder == v.token.Placeholder && l.Renewed.Before(v.arrived) {
		return nil
	}
	if life, isNumber := m.Fields["expires_in"].(json.Number); isNumber {
		seconds, _ := life.Int64()
		if seconds -= int64(age.Seconds()); seconds <= 0 {
			return nil
		}
		m.Fields["expires_in"] = seconds
	}
	return v.reply(http.StatusOK, nil, m)
}

func (v *visit) revoked() *http.Response {
	return v.reply(http.StatusOK, nil, capture.Message{Fields: map[string]any{}, JSON: true})
}

func oauthComplaint(code, message string) capture.Message {
	return capture.Message{Fields: map[string]any{"error": code, "error_description": "postern: " + message}, JSON: true}
}

func (v *visit) reply(status int, from http.Header, m capture.Message) *http.Response {
	body, mediaType := m.Encode()
	header := http.Header{"Content-Type": {mediaType}, "Content-Length": {strconv.Itoa(len(body))}, "Cache-Control": {"no-store"}}
	for _, name := range passedHeaders {
		if values := from[name]; values != nil {
			header[name] = values
		}
	}
	return &http.Response{
		StatusCode: status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: v.request,
		Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
}
