package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/proxy/internal/socks"
	"github.com/postern/postern/proxy/internal/upstream"
)

const connectionRefused = "connection_refused"

// A failure is an error reply from the proxy itself: a refusal, or a report that upstream has failed.
type failure struct {
	status     int
	code       string // a Proxy-Status error type from RFC 9209
	event      audit.Event
	retryAfter time.Duration
}

func refusal(e audit.Event) *failure {
	f := &failure{status: http.StatusForbidden, code: "http_request_denied", event: e}
	switch e.Reason {
	case audit.SpecialAddress:
		f.code = "destination_ip_prohibited"
	case audit.Rate, audit.TooMany:
		f.status = http.StatusTooManyRequests // clients know to wait and retry after this
	case audit.Unidentified:
		f.status = http.StatusProxyAuthRequired
	default:
	}
	return f
}

func upstreamFailure(code string, reason audit.Reason, message string) *failure {
	f := &failure{status: http.StatusBadGateway, code: code, event: audit.Event{Reason: reason, Message: message}}
	switch reason {
	case audit.Timeout:
		f.status = http.StatusGatewayTimeout
	case audit.TooMany, audit.Panic:
		f.status = http.StatusServiceUnavailable
	default:
	}
	return f
}

// diagnose describes an error from upstream. It never passes on the text of an error that it doesn't know,
// because net/http quotes what the server sent, and that may include the secret.
func diagnose(err error) *failure {
	if e, ok := errors.AsType[panicError](err); ok {
		return upstreamFailure("proxy_internal_error", audit.Panic, e.Error())
	}
	if errors.Is(err, errExposed) {
		return upstreamFailure("proxy_configuration_error", audit.Handshake, errExposed.Error())
	}
	if errors.Is(err, errUpstreamFull) {
		return upstreamFailure("connection_limit_reached", audit.TooMany, errUpstreamFull.Error())
	} else if connlimit.Lacking(err) {
		return upstreamFailure("connection_limit_reached", audit.TooMany, connlimit.Advice)
	}
	if e, ok := errors.AsType[*broker.Error](err); ok && e.Reason == audit.Encoding {
		return upstreamFailure("http_response_content_coding", e.Reason, e.Message)
	} else if ok {
		return upstreamFailure("proxy_configuration_error", e.Reason, e.Message)
	}
	if e, ok := errors.AsType[*dial.ProxyError](err); ok {
		return upstreamFailure("destination_unavailable", audit.Upstream, e.Error())
	}
	if e, ok := errors.AsType[*dial.GatewayError](err); ok {
		return upstreamFailure("destination_unavailable", audit.Upstream, e.Error())
	}
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		switch {
		case e.IsTimeout:
			return upstreamFailure("dns_timeout", audit.Timeout, "looking its name up timed out")
		case e.IsNotFound:
			return upstreamFailure("dns_error", audit.DNSFailure, "its name does not resolve")
		}
		return upstreamFailure("dns_error", audit.DNSFailure, "looking its name up failed")
	}
	if e, ok := errors.AsType[scrub.Unreadable](err); ok {
		return upstreamFailure("http_response_content_coding", audit.Encoding, e.Error())
	}
	if fault, ok := upstream.Explain(err); ok {
		return upstreamFailure(fault.Code, reasonFor(fault), fault.Cause)
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return upstreamFailure("connection_timeout", audit.Timeout, "connecting to it timed out")
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	switch {
	case errno == platform.ECONNREFUSED:
		return upstreamFailure(connectionRefused, audit.Unreachable, "it refused the connection")
	case errno == platform.ENETUNREACH || errno == platform.EHOSTUNREACH:
		return upstreamFailure("destination_ip_unroutable", audit.Unreachable, "there is no route to it")
	case errors.Is(err, context.Canceled):
		return upstreamFailure("connection_terminated", audit.Broken, "the client left before the answer")
	case errno != 0:
		return upstreamFailure("connection_terminated", audit.Broken, errno.Error())
	}
	return upstreamFailure(upstream.BadHTTP, audit.Broken, "its answer could not be read")
}

func reasonFor(fault upstream.Fault) audit.Reason {
	switch fault.Code {
	case upstream.BadCertificate:
		return audit.Certificate
	case upstream.BadTLS, upstream.Alerted:
		return audit.Handshake
	case upstream.TimedOut:
		return audit.Timeout
	}
	return audit.Broken
}

// A download wraps a reply's body, and remembers why reading it has failed.
type download struct {
	io.ReadCloser
	err error
}

func (d *download) Read(p []byte) (n int, err error) {
	n, d.err = d.ReadCloser.Read(p)
	return n, d.err
}

// whyCut says why the reply has not reached the client in full.
func (d *download) whyCut() string {
	if d.err == nil || errors.Is(d.err, io.EOF) || errors.Is(d.err, context.Canceled) {
		return "the client left, or the policy ended the request"
	}
	return diagnose(d.err).event.Message
}

// fill sets the reply's headers in h, and returns its body.
func (f *failure) fill(h http.Header) (body string) {
	body = "postern: " + explain.Line(&f.event) + "\n"
	if fix := clientconn.Fix(&f.event); fix != "" && f.event.Blocked() {
		body += "  " + fix + "\n"
	}
	if f.status == http.StatusProxyAuthRequired {
		h.Set("Proxy-Authenticate", clientconn.Challenge)
	}
	clientconn.Describe(h, f.code, f.event.Message, body)
	if f.retryAfter > 0 {
		h.Set("Retry-After", strconv.Itoa(int(f.retryAfter/time.Second)+1))
	}
	return body
}

// write replies to a request whose upload nothing else is reading.
func (f *failure) write(w http.ResponseWriter, r *http.Request) {
	f.answer(w, r)
	if r.ProtoMajor == 2 && !isGRPC(r) {
		var rest upload
		rest.begin(w, r)
		rest.linger()
	}
}

// discardBody reads the rest of r's body, for at most timeout.
func discardBody(w http.ResponseWriter, r *http.Request, timeout time.Duration) {
	if http.NewResponseController(w).SetReadDeadline(time.Now().Add(timeout)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

// answer replies to a request without reading its HTTP/2 upload.
func (f *failure) answer(w http.ResponseWriter, r *http.Request) {
	// Hijacking is the only way to put the reason in the status line.
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		defer conn.Close()
		f.writeRaw(conn, r.Method != http.MethodHead)
		return
	}
	body := f.fill(w.Header())
	if isGRPC(r) {
		f.fillGRPC(w.Header(), body)
		return
	}
	w.WriteHeader(f.status)
	_, _ = io.WriteString(w, body)
}

func isGRPC(r *http.Request) bool {
	kind, _, _ := strings.Cut(r.Header.Get("Content-Type"), "+")
	return r.ProtoMajor == 2 && kind == "application/grpc"
}

// fillGRPC makes h a whole gRPC reply, because gRPC's clients may drop the status and the text of any other. Nothing
// may be flushed after it, since the header must end the stream.
func (f *failure) fillGRPC(h http.Header, message string) {
	const permissionDenied, unavailable = "7", "14"
	status := unavailable
	if f.status == http.StatusForbidden {
		status = permissionDenied
	}
	h.Del("Content-Length")
	h.Set("Content-Type", "application/grpc")
	h.Set("Grpc-Status", status)
	h.Set("Grpc-Message", url.PathEscape(strings.TrimSpace(message)))
}

// writeRaw writes the reply straight to an HTTP/1 connection, which the caller must then close.
func (f *failure) writeRaw(conn net.Conn, withBody bool) {
	h := http.Header{"Connection": {"close"}}
	body := f.fill(h)
	if !withBody {
		body = ""
	}
	clientconn.WriteFinalReply(conn, f.status, &f.event, h, body)
}

func (f *failure) socksCode() socks.Code {
	switch {
	case f.event.Blocked():
		return socks.NotAllowed
	case f.code == connectionRefused:
		return socks.Refused
	case f.event.Reason == audit.DNSFailure, f.event.Reason == audit.Unreachable, f.event.Reason == audit.Timeout:
		return socks.Unreachable
	}
	return socks.Failed
}
