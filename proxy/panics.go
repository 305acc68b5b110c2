package proxy

import (
	"io"
	"net/http"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

// rescued logs the panic v, which the caller has just recovered, as the end of e.
func (p *Proxy) rescued(v any, e audit.Event) {
	p.config.Logger.Error(explain.RecordPanic(v, p.config.Record, e).Message)
}

// guard, when it is deferred, ends a panic.
func (p *Proxy) guard(e *audit.Event) {
	if v := recover(); v != nil {
		p.rescued(v, *e)
	}
}

// guardRequest, when it is deferred, has net/http break the request off. That would log the panic's value.
func (p *Proxy) guardRequest(r *http.Request, s *session) {
	v := recover()
	if v == nil {
		return
	}
	if v != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
		p.rescued(v, eventFor(r, s))
	}
	panic(http.ErrAbortHandler)
}

// guard, when it is deferred, ends the tunnel alone after a panic.
func (t *tunnel) guard() {
	if v := recover(); v != nil {
		e := t.event
		e.Of = e.Seq
		t.proxy.rescued(v, e)
		reset(t.client.Conn)
		t.cut()
	}
}

// A panicError stands for a panic on one of net/http's own goroutines, where nothing else would recover it.
type panicError string

func (e panicError) Error() string { return string(e) }

func panicked(v any) error { return panicError(explain.DescribePanic(v)) }

// A guardedPool guards the readers that sign or search an upload, which the Transport's goroutine runs.
type guardedPool struct {
	pool
	x *exchange
}

func (g guardedPool) RoundTrip(r *http.Request) (*http.Response, error) {
	// The Transport sends a body that it knows to be in memory together with the header.
	if _, inMemory := r.Body.(io.WriterTo); inMemory || r.Body == nil {
		return g.pool.RoundTrip(r)
	}
	out := *r
	out.Body = guardedBody{r.Body, g.x}
	return g.pool.RoundTrip(&out)
}

type guardedBody struct {
	io.ReadCloser
	x *exchange
}

func (b guardedBody) Read(p []byte) (n int, err error) {
	defer b.x.guardCopy(&err)
	return b.ReadCloser.Read(p)
}

// guardCopy, when it is deferred, makes an error of a panic.
func (x *exchange) guardCopy(err *error) {
	if v := recover(); v != nil {
		e := x.event
		e.Of = e.Seq
		x.proxy.rescued(v, e)
		*err = io.ErrUnexpectedEOF
	}
}

// A guardedStream is the server's side of a WebSocket, whose frames ReverseProxy's goroutines have searched.
type guardedStream struct {
	io.ReadWriteCloser
	x *exchange
}

func (x *exchange) guardStream(resp *http.Response) {
	if stream, ok := resp.Body.(io.ReadWriteCloser); ok {
		resp.Body = guardedStream{stream, x}
	}
}

func (s guardedStream) Read(p []byte) (n int, err error) {
	defer s.x.guardCopy(&err)
	return s.ReadWriteCloser.Read(p)
}

func (s guardedStream) Write(p []byte) (n int, err error) {
	defer s.x.guardCopy(&err)
	return s.ReadWriteCloser.Write(p)
}

// CloseWrite fails for a stream that has none, which ReverseProxy takes as it takes the lack.
func (s guardedStream) CloseWrite() error {
	if half, ok := s.ReadWriteCloser.(halfCloser); ok {
		return half.CloseWrite()
	}
	return io.ErrClosedPipe
}
