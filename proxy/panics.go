// A panic must end only its own connection or request, and its value must not be logged,
// because it could hold a secret. So every goroutine that runs the proxy's code recovers.

package proxy

import (
	"io"
	"net/http"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

// logPanic logs e as refused because of the panic v, which the caller has just recovered.
func (p *Proxy) logPanic(v any, e audit.Event) {
	p.config.Logger.Error(explain.RecordPanic(v, p.config.Record, e).Message)
}

func (l *logEntry) logPanic(v any) {
	e := l.event
	e.Of = e.Seq
	l.client.proxy.logPanic(v, e)
}

// recoverRequest must be deferred. It replaces a panic with the one that makes net/http
// abort the request silently. For any other, net/http would log the value.
func (p *Proxy) recoverRequest(r *http.Request, h *httpConn) {
	v := recover()
	if v == nil {
		return
	}
	if v != http.ErrAbortHandler { //nolint:errorlint // net/http compares it in the same way
		p.logPanic(v, h.earlyEvent(r))
	}
	panic(http.ErrAbortHandler)
}

// recoverCopy must be deferred. It ends the tunnel after a panic.
func (t *tunnel) recoverCopy() {
	if v := recover(); v != nil {
		t.entry.logPanic(v)
		t.client.reset()
		t.cancel()
	}
}

// A panicError describes a panic during a dial, without its value.
type panicError string

func (e panicError) Error() string { return string(e) }

// recoverDial must be deferred. It turns a panic during a dial into *err.
func recoverDial(err *error) {
	if v := recover(); v != nil {
		*err = panicError(explain.DescribePanic(v))
	}
}

// recoverIO must be deferred. It logs a panic in a Read or Write, and turns it into *err.
func (l *logEntry) recoverIO(err *error) {
	if v := recover(); v != nil {
		l.logPanic(v)
		*err = io.ErrUnexpectedEOF
	}
}

// A recoveringTransport covers the readers that sign or search an upload, which run on a goroutine of the pool's.
type recoveringTransport struct {
	next  http.RoundTripper
	entry *logEntry
}

func (t recoveringTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body == nil || r.Body == http.NoBody {
		return t.next.RoundTrip(r)
	}
	out := *r
	out.Body = recoveringBody{r.Body, t.entry}
	return t.next.RoundTrip(&out)
}

type recoveringBody struct {
	io.ReadCloser
	entry *logEntry
}

func (b recoveringBody) Read(p []byte) (n int, err error) {
	defer b.entry.recoverIO(&err)
	return b.ReadCloser.Read(p)
}

// A recoveringStream covers the server's side of a WebSocket, whose frames are scrubbed on ReverseProxy's goroutines.
type recoveringStream struct {
	io.ReadWriteCloser
	entry *logEntry
}

func (s recoveringStream) Read(p []byte) (n int, err error) {
	defer s.entry.recoverIO(&err)
	return s.ReadWriteCloser.Read(p)
}

func (s recoveringStream) Write(p []byte) (n int, err error) {
	defer s.entry.recoverIO(&err)
	return s.ReadWriteCloser.Write(p)
}

// CloseWrite fails if the stream can't be half-closed, which makes ReverseProxy close it fully.
func (s recoveringStream) CloseWrite() error {
	if half, ok := s.ReadWriteCloser.(halfCloser); ok {
		return half.CloseWrite()
	}
	return io.ErrClosedPipe
}
