// Step 4 of 5: add the secret, send the request upstream, and pass the reply back.

package proxy

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/proxy/internal/upstream"
)

// headerPause is how long a reply's header waits so that it can share a packet with the body.
const headerPause = 20 * time.Millisecond

// discardLog drops ReverseProxy's messages, which can quote the server and so the secret.
var discardLog = log.New(io.Discard, "", 0)

// A forwarder sends one allowed request upstream, and logs the result.
type forwarder struct {
	*request
	entry     logEntry
	reverse   httputil.ReverseProxy
	transport brokerTransport
	upload    upload
	download  download
	reply     replyWriter

	dialled string // upstream's address, for the log
	status  int
	failed  bool // no reply came, and handleError has logged why

	// revoke uses these from another goroutine.
	cancel   context.CancelFunc
	address  atomic.Pointer[netip.AddrPort] // upstream's, once it is known
	answered atomic.Bool
	revoked  atomic.Pointer[failure]
}

// forward sends the request, whose decision is entry, and returns when the reply has ended.
func (r *request) forward(entry logEntry) {
	f := &forwarder{request: r, entry: entry}
	f.transport = brokerTransport{r.use, r.proxy.transportFor(r)}
	if r.in.ContentLength != 0 {
		f.transport.next = recoveringTransport{f.transport.next, &f.entry}
	}
	f.reverse = httputil.ReverseProxy{
		Rewrite: f.rewrite, Transport: &f.transport, ModifyResponse: f.handleReply, ErrorHandler: f.handleError,
		BufferPool: smallBuffers{}, FlushInterval: headerPause, ErrorLog: discardLog,
	}
	f.reply.begin(r)
	if f.upload.begin(r.w, r.in); r.body != nil {
		f.upload.ReadCloser = r.body
	} else if f.upload.unasked.Load() {
		r.header["Expect"] = []string{"100-continue"} // so the client gets the server's own word
	}
	defer r.conn.within.closeSpare() // unused, if the request went over a pooled connection

	var ctx context.Context
	ctx, f.cancel = context.WithCancel(r.in.Context())
	defer f.cancel()
	r.watch.start(f.revoke)
	defer r.watch.stop()

	out := r.in.WithContext(upstream.WithGotConn(ctx, f.gotConn))
	out.Header, out.Body = r.header, &f.upload
	// If the reply's body is cut off, ReverseProxy panics so that the client sees an error too.
	complete := false
	defer func() { f.finish(complete) }()
	f.reverse.ServeHTTP(&f.reply, out)
	complete = true
	f.settleUpload()
}

// rewrite builds the outbound request, with the path exactly as the policy saw it.
func (f *forwarder) rewrite(pr *httputil.ProxyRequest) {
	path := f.subject.Path
	u := &url.URL{Scheme: f.scheme(), Host: f.subject.Target.String(), Opaque: path, RawQuery: f.url.RawQuery, ForceQuery: f.in.URL.ForceQuery}
	if strings.HasPrefix(path, "//") {
		// In Opaque, such a path would be taken for a host.
		u.Opaque, u.Path, u.RawPath = "", f.in.URL.Path, path
		if u.EscapedPath() != path {
			u.Opaque = "//" + f.in.Host + path
		}
	}
	pr.Out.URL, pr.Out.Host = u, f.in.Host
	// ReverseProxy has dropped these, but the server should get what the client sent.
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := f.header[name]; ok {
			pr.Out.Header[name] = values
		}
	}
	pr.Out.Trailer = f.in.Trailer // the map is shared, because its values arrive after the body
	if f.body != nil || f.matched {
		pr.Out.Trailer = nil // some servers merge trailers into the header, which the rules have already judged
	}
	if len(pr.Out.Trailer) > 0 && pr.Out.Body != nil {
		pr.Out.ContentLength = -1 // HTTP/1.1 allows trailers only after a chunked body
	} else if pr.Out.Body == nil && f.header["Content-Length"] != nil {
		pr.Out.Body, pr.Out.TransferEncoding = http.NoBody, []string{"identity"} // this keeps Content-Length: 0
	}
}

// settleUpload deals with what is left of the upload after the reply.
func (f *forwarder) settleUpload() {
	switch {
	case f.failed && f.in.ProtoMajor == 1: // its connection is closed
	case f.failed && isGRPC(f.in): // its client expects the stream to end at once
	case f.in.ContentLength < 0 && !f.failed && f.status < http.StatusMultipleChoices:
		// It may be waiting for the reply to end, as in gRPC.
	default:
		f.upload.linger()
	}
}

func (r *request) scheme() string {
	if r.subject.TLS {
		return "https"
	}
	return "http"
}

// A brokerTransport has the broker add the secret to a request and scrub it from the reply.
// ReverseProxy calls it after removing hop-by-hop headers, so a client can't have the
// secret's header dropped or moved by naming it in Connection.
type brokerTransport struct {
	use  broker.Use
	next http.RoundTripper
}

func (t *brokerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.use.Send(r, t.next)
}

// gotConn is called with the upstream connection, new or reused, before the request is written to it.
func (f *forwarder) gotConn(socket net.Conn) {
	conn := socket.(*upstreamConn)
	f.address.Store(conn.address)
	f.watch.recheckIfChanged()
	f.dialled = conn.addressText
}

// handleReply is called with the scrubbed reply, before its header goes to the client.
func (f *forwarder) handleReply(resp *http.Response) error {
	f.answered.Store(true)
	f.status = resp.StatusCode
	if logger := f.proxy.config.Logger; logger.IsDebug() {
		logger.Debug("upstream replied", "seq", f.entry.event.Seq, "address", f.dialled, "status", f.status)
	}
	f.proxy.redirects.remember(f.request, resp)
	if resp.ContentLength > int64(largeBufferSize) {
		f.reverse.BufferPool = largeBuffers{}
	}
	if len(resp.Trailer) > 0 && f.in.ProtoMajor == 1 {
		delete(resp.Header, "Content-Length") // HTTP/1.1 allows trailers only after a chunked body
	}
	if f.in.ProtoMajor == 1 && !f.upload.ended.Load() {
		// The rest of the upload may never be read, so no other request can follow on this connection.
		f.w.Header().Set("Connection", "close")
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		delete(resp.Header, "Alt-Svc") // replyWriter.WriteHeader is not called for this reply
		if stream, ok := resp.Body.(io.ReadWriteCloser); ok {
			resp.Body = recoveringStream{stream, &f.entry}
		}
		return nil
	}
	f.download.ReadCloser, resp.Body = resp.Body, &f.download
	// A nil entry keeps net/http from adding a header that the server did not send.
	for _, name := range []string{"Content-Type", "Date"} {
		if resp.Header[name] == nil {
			f.w.Header()[name] = nil
		}
	}
	return nil
}

// handleError is called when no reply has come. It logs why, and tells the client.
func (f *forwarder) handleError(_ http.ResponseWriter, _ *http.Request, err error) {
	f.failed = true
	reason := f.revoked.Load()
	if reason == nil {
		reason = f.entry.failed(err)
	}
	if f.in.ProtoMajor == 1 {
		f.upload.discardRest(0) // answer reads the connection itself
	}
	reason.answer(f.w, f.in)
}

// finish logs the result, unless handleError has.
func (f *forwarder) finish(complete bool) {
	result := audit.Event{Address: f.dialled, Status: f.status, Sent: f.upload.count.Load(), Received: f.reply.count}
	if ws := f.reply.webSocket; ws != nil {
		result.Sent += ws.Received.Load()
		result.Received += ws.Sent.Load()
	}
	if !complete {
		result.Reason, result.Message = audit.Broken, "the answer was cut off: "+f.download.whyCut()
		if f.in.ProtoMajor == 1 {
			// net/http would first wait for the rest of the upload, which may never come.
			defer f.conn.client.Close()
		}
	}
	if !f.failed {
		f.entry.finish(result)
	}
}
