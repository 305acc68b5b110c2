package proxy

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/policy"
)

const (
	// contentTimeout bounds the wait for the part of a body that a rule must see.
	contentTimeout = time.Minute
	// packTimeout bounds how long the pack of a refused push is read and dropped.
	packTimeout = 10 * time.Minute
)

// explain decides the request, having read as much of it as the rules ask for.
func (x *exchange) explain(room *payload.Room) policy.Decision {
	d := x.policy.Explain(x.request)
	if d.Unread == 0 {
		return d
	}
	if x.body == nil && x.in.ContentLength != 0 {
		x.body = room.Hold(x.in.Body)
		// Reading the body answers this.
		delete(x.in.Header, "Expect")
		delete(x.header, "Expect")
	}
	client := http.NewResponseController(x.ResponseWriter)
	_ = client.SetReadDeadline(time.Now().Add(contentTimeout))
	q := payload.Request{Method: x.in.Method, Path: x.request.Path, Query: x.queryWithoutKeys(), Header: x.in.Header, Body: x.body}
	x.request.Content = q.Read(x.request.Content, d.Unread)
	x.content.Store(x.request.Content)
	_ = client.SetReadDeadline(time.Time{})
	return x.policy.Explain(x.request)
}

// queryWithoutKeys leaves out the parameters that are the broker's business.
func (x *exchange) queryWithoutKeys() string {
	credentials := x.policy.CredentialsAt(x.request.Target)
	return strings.Join(slices.DeleteFunc(strings.Split(x.in.URL.RawQuery, "&"), func(pair string) bool {
		return !strings.Contains(pair, ";") && slices.ContainsFunc(credentials, func(c *policy.Credential) bool {
			return slices.ContainsFunc(c.KeyParams, func(name string) bool { return strings.HasPrefix(pair, name+"=") })
		})
	}), "&")
}

func (x *exchange) releaseBody() {
	if x.body != nil {
		x.body.Release()
	}
}

// refuse answers in the terms of the request's own protocol, if it was read in one.
func (x *exchange) refuse(f *failure) {
	w := x.ResponseWriter
	if f.status != http.StatusForbidden || x.request.Content == nil {
		f.write(w, x.in)
		return
	}
	header := http.Header{}
	answer, ok := x.request.Content.Refuse(f.event.Message, f.fill(header))
	if !ok {
		f.write(w, x.in)
		return
	}
	client := http.NewResponseController(w)
	drop := func(patience time.Duration) {
		if client.SetReadDeadline(time.Now().Add(patience)) == nil {
			_, _ = io.Copy(io.Discard, x.in.Body)
		}
	}
	if answer.AfterUpload {
		drop(packTimeout)
	} else {
		drop(clientconn.Lingering)
	}
	maps.Copy(w.Header(), header)
	w.Header().Set("Content-Type", answer.Type)
	w.Header().Set("Content-Length", strconv.Itoa(len(answer.Body)))
	if x.in.ProtoMajor == 1 {
		w.Header().Set("Connection", "close") // as after every refusal
	}
	w.WriteHeader(answer.Status)
	_, _ = w.Write(answer.Body)
}
