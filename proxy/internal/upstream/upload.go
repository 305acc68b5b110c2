package upstream

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// continueTimeout is how long a body waits for 100 Continue, which old servers never send.
	continueTimeout = time.Second
	// stallTimeout is how long an upload may stand still after the server has accepted it and answered in full.
	stallTimeout = 5 * time.Second
	// finishTimeout is how long an upload that has gone out may take to say so.
	finishTimeout = 50 * time.Millisecond
)

var errNotWanted = errors.New("the server has answered without asking for the body")

// progress tells how far an upload has got.
type progress struct {
	sent atomic.Int64
	done chan struct{}
}

// await waits until the upload has ended, or has stood still for timeout. It reports whether it has ended.
func (p *progress) await(timeout time.Duration) bool {
	for before := int64(-1); ; {
		select {
		case <-p.done:
			return true
		default:
		}
		sent := p.sent.Load()
		if sent == before {
			return false
		}
		before = sent
		select {
		case <-p.done:
		case <-time.After(timeout):
		}
	}
}

// wantsRest reports whether the server may still be reading r's body after the end of its reply. That end is then
// held back, because a client that has it would leave, and so cut off what the proxy has yet to send. A stream
// of messages does not count, because it may be waiting for that end.
func wantsRest(r *http.Request, resp *http.Response) bool {
	kind := r.Header.Get("Content-Type")
	isStream := r.ContentLength < 0 && (strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+"))
	return hasBody(r) && !isStream && resp.StatusCode < http.StatusMultipleChoices && !resp.Close
}

// An upload is a body that goes over HTTP/1. It is written on a goroutine of its own, so that the reply can overtake it.
type upload struct {
	io.ReadCloser
	progress
	conn    *http1Conn
	proceed chan bool // gets the server's word on Expect: 100-continue; nil if the request has none
	waited  bool
	refused atomic.Bool           // the server has answered with a redirect or an error
	broken  atomic.Pointer[error] // why the request could not be completed
	err     error                 // set before done is closed
}

func (c *http1Conn) startUpload(r *http.Request) *upload {
	u := &upload{ReadCloser: r.Body, progress: progress{done: make(chan struct{})}, conn: c}
	if httpguts.HeaderValuesContainsToken(r.Header["Expect"], "100-continue") {
		u.proceed = make(chan bool, 1)
	}
	out := *r
	out.Body = u
	go func() {
		defer close(u.done)
		c.wire.Coalesce() // so that the header can share a system call with the body
		err, wireErr := write(&out, c.out), c.wire.Uncoalesce()
		// If the connection has failed, its reader finds out. Otherwise the server would wait for the rest.
		if err != nil && wireErr == nil && !is[*net.OpError](err) {
			u.breakOff(err)
		}
		u.err = errors.Join(err, wireErr)
	}()
	return u
}

func write(r *http.Request, w *bufio.Writer) error {
	if err := r.Write(w); err != nil {
		return err
	}
	return w.Flush()
}

// heard is called with the status of each reply, interim or final.
func (u *upload) heard(status int) {
	if u == nil || status != http.StatusContinue && status < http.StatusOK {
		return
	}
	u.refused.Store(status >= http.StatusMultipleChoices)
	select {
	case u.proceed <- status < http.StatusMultipleChoices:
	default:
	}
}

func (u *upload) Read(p []byte) (int, error) {
	if u.proceed != nil && !u.waited {
		u.waited = true
		select {
		case wanted := <-u.proceed:
			if !wanted {
				return 0, errNotWanted
			}
		case <-time.After(continueTimeout):
		}
	}
	n, err := u.ReadCloser.Read(p)
	u.sent.Add(int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		u.breakOff(err)
	}
	return n, err
}

// breakOff ends an exchange whose request can't be completed. But a client may give its upload up when it is
// refused, and must still get the rest of the refusal.
func (u *upload) breakOff(err error) {
	if !u.refused.Load() && u.broken.CompareAndSwap(nil, new(error(uploadError{err}))) {
		u.conn.close()
	}
}

// A passingWriter lies under a bufio.Writer. Its ReadFrom makes that pass each part of a body on as it arrives.
type passingWriter struct{ io.Writer }

func (w passingWriter) ReadFrom(r io.Reader) (int64, error) {
	buffer := pieces.Get().(*piece)
	defer pieces.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{w.Writer}, r, buffer[:])
}

// finished reports whether the whole request has gone out.
func (u *upload) finished() bool {
	select {
	case <-u.done:
		return u.err == nil
	case <-time.After(finishTimeout):
		return false
	}
}
