package broker

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// maxReplay is the size of the largest body that is buffered for a second try.
	maxReplay = 1 << 20
	// retryPause is how long rejections are ignored once a new secret has not helped. Without it, a path that always
	// answers 401 would cause a fetch for each request.
	retryPause = 10 * time.Second
	// failurePause is how long the issuer of a token is left alone after it has failed.
	failurePause = 2 * time.Second
)

// A supplier provides the current secret, token or keys of a credential.
type supplier[T any] interface {
	// Get returns the value. Its errors are shown to the client, and should say what the user can do.
	Get(context.Context) (T, error)
	// Drop reports that the upstream server has rejected a value, which may have been replaced since.
	Drop(T)
}

// A retrier sends requests with a secret that may expire or be revoked before the broker knows.
type retrier[T interface{ Equal(T) bool }] struct {
	credential *credential
	supplier   supplier[T]
	// rejects reports whether a reply says that the secret is not valid. It is nil if the secret can never change.
	rejects func(*http.Response) bool

	pausedAt   atomic.Pointer[time.Time]
	notRetried atomic.Bool // the last request was rejected, and its body could not be sent again
}

// send calls try with the current secret. If the server rejects that, send fetches a new one and tries once more,
// provided that the secret has changed and the body can be sent again. try may change the request that it is given.
func (t *retrier[T]) send(r *http.Request, try func(*http.Request, T) (*http.Response, error)) (*http.Response, error) {
	value, err := t.supplier.Get(r.Context())
	if err != nil {
		return nil, t.credential.noSecret(r.Context(), err)
	}
	if since := t.pausedAt.Load(); t.rejects == nil || since != nil && time.Since(*since) < retryPause {
		return try(r, value)
	}
	replay, err := bufferBody(r)
	if err != nil {
		return nil, err
	}
	first := r.Clone(r.Context())
	first.Trailer = r.Trailer // its values arrive with the end of the body
	resp, err := try(first, value)
	if err != nil {
		return nil, err
	}
	rejected := t.rejects(resp)
	again := t.notRetried.Swap(rejected && replay == nil)
	if !rejected {
		return resp, nil
	}
	t.credential.places.Logger.Debug("the server rejected the secret", "status", resp.StatusCode, "can_retry", replay != nil)
	if again && replay == nil {
		t.pause()
		return resp, nil
	}
	if t.supplier.Drop(value); replay == nil {
		return resp, nil
	}
	fresh, err := t.supplier.Get(r.Context())
	if err == nil && fresh.Equal(value) {
		t.pause()
		return resp, nil
	}
	if resp.Body.Close(); err != nil {
		return nil, t.credential.noSecret(r.Context(), err)
	}
	replay()
	if resp, err = try(r, fresh); err == nil && t.rejects(resp) {
		t.pause()
	}
	return resp, err
}

func (t *retrier[T]) pause() {
	t.credential.places.Logger.Debug("fetching again did not help, so rejections are passed on", "for", retryPause)
	t.pausedAt.Store(new(time.Now()))
}

// bufferBody reads a small body into memory, and returns a function that rewinds it. That function is nil if the body
// can be sent only once.
func bufferBody(r *http.Request) (replay func(), err error) {
	switch {
	case r.Body == nil || r.Body == http.NoBody:
		return func() {}, nil
	case r.ContentLength <= 0 || r.ContentLength > maxReplay || r.Header["Expect"] != nil:
		return nil, nil
	}
	// The stated length is trusted only so far, because the client may never send that much.
	body := bytes.NewBuffer(make([]byte, 0, min(r.ContentLength, 64<<10)+bytes.MinRead))
	_, err = body.ReadFrom(r.Body)
	replay = func() { r.Body = io.NopCloser(bytes.NewReader(body.Bytes())) }
	replay()
	return replay, err
}
