package proxy

import (
	"bufio"
	"net"
	"net/http"
	"strconv"

	"github.com/postern/postern/proxy/internal/cork"
	"github.com/postern/postern/proxy/internal/sniff"
)

// smallWrite is the most that fits in net/http's own write buffer, beside a header.
const smallWrite = 2 << 10

// A replyWriter passes a server's reply to the client as it arrives, and counts its bytes.
type replyWriter struct {
	http.ResponseWriter
	hideInterim bool       // 1xx replies are not scrubbed, so a credential's host must not send any to the client
	cork        *cork.Conn // nil unless the client speaks HTTP/1 over TLS
	isHTTP2     bool
	count       int64
	length      int64       // the body's, or 0 if the header does not say
	webSocket   *sniff.Conn // the client's connection after an upgrade, which counts its own bytes
}

func (w *replyWriter) begin(r *request) {
	w.ResponseWriter, w.hideInterim, w.isHTTP2 = r.w, r.use.Scrubs(), r.in.ProtoMajor == 2
	if r.conn.within != nil && r.in.ProtoMajor == 1 {
		w.cork = r.conn.within.underTLS
	}
}

func (w *replyWriter) WriteHeader(status int) {
	// Alt-Svc would send the client to a port or protocol that the proxy does not carry.
	delete(w.Header(), "Alt-Svc")
	// net/http sends 100 Continue by itself, when the server's 100 causes the upload to be read.
	if status != http.StatusContinue && (status >= http.StatusOK || !w.hideInterim) {
		w.length, _ = strconv.ParseInt(w.Header().Get("Content-Length"), 10, 64)
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *replyWriter) Write(b []byte) (n int, err error) {
	write := func() (err error) {
		if n, err = w.ResponseWriter.Write(b); err == nil && !w.endsStream(n) {
			err = http.NewResponseController(w.ResponseWriter).Flush()
		}
		return err
	}
	if w.cork != nil && len(b) > smallWrite {
		err = w.cork.Gather(write)
	} else {
		err = write()
	}
	w.count += int64(n)
	return n, err
}

// endsStream reports whether n more bytes complete an HTTP/2 body. Unless they are flushed, they then share a
// frame with the end of the stream. If that is slow to come, ReverseProxy flushes them after headerPause.
func (w *replyWriter) endsStream(n int) bool { return w.isHTTP2 && w.count+int64(n) == w.length }

// Hijack is called for a WebSocket. It keeps any frames that arrived together with the request.
func (w *replyWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	w.webSocket = &sniff.Conn{Conn: conn, Pending: buffered(rw.Reader)}
	return w.webSocket, rw, nil
}

func (w *replyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
