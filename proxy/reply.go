package proxy

import (
	"bufio"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/postern/postern/proxy/internal/sniff"
)

// smallWrite is the most that fits in net/http's own write buffer, beside a header.
const smallWrite = 2 << 10

// A replyWriter passes a server's reply to the client as it arrives, and counts its bytes.
type replyWriter struct {
	http.ResponseWriter
	hideInterim bool        // 1xx replies are not scrubbed, so a credential's host must not send any to the client
	cork        *corkedConn // nil unless the client speaks HTTP/1 over TLS
	upload      *upload
	count       atomic.Int64
}

func (w *replyWriter) begin(r *request, u *upload) {
	w.ResponseWriter, w.hideInterim, w.upload = r.w, r.use.Scrubs(), u
	if r.conn.within != nil && r.in.ProtoMajor == 1 {
		w.cork = r.conn.within.underTLS
	}
}

func (w *replyWriter) WriteHeader(status int) {
	// Alt-Svc would send the client to a port or protocol that the proxy does not carry.
	delete(w.Header(), "Alt-Svc")
	// net/http sends 100 Continue by itself, when the server's 100 causes the upload to be read.
	if status != http.StatusContinue && (status >= http.StatusOK || !w.hideInterim) {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *replyWriter) Write(b []byte) (n int, err error) {
	write := func() (err error) {
		if n, err = w.ResponseWriter.Write(b); err == nil {
			err = http.NewResponseController(w.ResponseWriter).Flush()
		}
		return err
	}
	if w.cork != nil && len(b) > smallWrite {
		err = w.cork.gather(write)
	} else {
		err = write()
	}
	w.count.Add(int64(n))
	return n, err
}

// Hijack is called for a WebSocket. It keeps any frames that arrived together with the request.
func (w *replyWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	return countingConn{&sniff.Conn{Conn: conn, Pending: buffered(rw.Reader)}, &w.upload.count, &w.count}, rw, nil
}

func (w *replyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// A countingConn counts a WebSocket's bytes for the result in the log.
type countingConn struct {
	*sniff.Conn
	read, written *atomic.Int64
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func (c countingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.written.Add(int64(n))
	return n, err
}
