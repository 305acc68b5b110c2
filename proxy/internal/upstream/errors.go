package upstream

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"strings"
	"syscall"
)

// A Fault says why an exchange with a server has failed. Nothing in it comes from the server, whose text may hold a secret.
type Fault struct {
	Code  string // a Proxy-Status error type from RFC 9209
	Cause string // a clause in which "it" is the server
}

func (f Fault) Error() string { return f.Cause }

// These are the Codes.
const (
	BadCertificate = "tls_certificate_error"
	BadTLS         = "tls_protocol_error"
	Alerted        = "tls_alert_received"
	TimedOut       = "connection_timeout"
	Terminated     = "connection_terminated"
	Incomplete     = "http_response_incomplete"
	BadHTTP        = "http_protocol_error"
)

var (
	errDeclined      = Fault{"destination_unavailable", "it declined the request again and again, without processing it"}
	errNotKept       = Fault{"destination_unavailable", "it declined the request without processing it, and postern had no room to keep the body; send it again"}
	errNotHTTP       = Fault{BadHTTP, "its answer is not HTTP/1"}
	errStatusLine    = Fault{BadHTTP, "its answer has no valid status code"}
	errUnaskedSwitch = Fault{BadHTTP, "it switched protocols without being asked to"}
	errLongHeader    = Fault{"http_response_header_section_size", "the header of its answer is over 10 MiB"}
	errCutHeader     = Fault{Incomplete, "it closed the connection within the header of its answer"}
)

// These errors say at which stage another has happened.
type (
	handshakeError  struct{ error }
	uploadError     struct{ error } // in reading the client's body
	unansweredError struct{ error } // the connection ended before the first byte of a reply
)

func (e handshakeError) Unwrap() error  { return e.error }
func (e uploadError) Unwrap() error     { return e.error }
func (e unansweredError) Unwrap() error { return e.error }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func isEOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

func markUnanswered(err error) error {
	if !is[uploadError](err) && (isEOF(err) || is[syscall.Errno](err)) {
		return unansweredError{err}
	}
	return err
}

func inHeader(err error) error {
	if isEOF(err) {
		return errCutHeader
	}
	return err
}

// A streamError has the fields of net/http's own, which converts itself to any such type for errors.As.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (streamError) Error() string { return "stream error" }

// These are HTTP/2 error codes, from RFC 9113.
const protocolError, refusedStream, http11Required = 0x1, 0x7, 0xd

func codeName(code uint32) string {
	names := strings.Fields(`NO_ERROR PROTOCOL_ERROR INTERNAL_ERROR FLOW_CONTROL_ERROR SETTINGS_TIMEOUT STREAM_CLOSED FRAME_SIZE_ERROR
		REFUSED_STREAM CANCEL COMPRESSION_ERROR CONNECT_ERROR ENHANCE_YOUR_CALM INADEQUATE_SECURITY HTTP_1_1_REQUIRED`)
	if code >= uint32(len(names)) {
		return "an unknown code"
	}
	return names[code]
}

// isUnprocessed reports whether a request has not gone out, or the server has guaranteed that it did nothing with it
// (RFC 9113, section 8.7). net/http does not export these errors, so tests hold their text.
func isUnprocessed(err error) bool {
	switch err.Error() {
	case "http2: Transport received Server's graceful shutdown GOAWAY", // with a last stream before the request's
		"http2: client conn not usable", "http2: client conn could not be established":
		return true
	}
	e, ok := errors.AsType[streamError](err)
	return ok && e.Code == refusedStream
}

// wantsHTTP1 reports whether the server has asked for the request to be sent over HTTP/1.1, as IIS does.
func wantsHTTP1(err error) bool {
	e, ok := errors.AsType[streamError](err)
	return ok && e.Code == http11Required || err.Error() == "http2: Transport received GOAWAY from server ErrCode:HTTP_1_1_REQUIRED"
}

// breaksHTTP2 reports whether either side has found the other's HTTP/2 not valid.
func breaksHTTP2(err error) bool {
	e, ok := errors.AsType[streamError](err)
	return ok && e.Code == protocolError || strings.HasPrefix(err.Error(), "connection error: ")
}

// Explain names the cause of an error from a Pool or from the body of its reply. It reports false if it knows none.
func Explain(err error) (Fault, bool) {
	if f, ok := errors.AsType[Fault](err); ok {
		return f, true
	} else if is[uploadError](err) {
		return Fault{Terminated, "the client's upload broke off, or was not valid"}, true
	} else if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return Fault{BadCertificate, "its certificate is not valid: " + certificateFlaw(e)}, true
	} else if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "remote error" {
		return Fault{Alerted, alertMeaning(strings.TrimPrefix(e.Err.Error(), "tls: "))}, true
	} else if e, ok := errors.AsType[streamError](err); ok && e.Cause != nil && e.Cause.Error() == "received from peer" {
		return Fault{Terminated, "it reset the request's HTTP/2 stream with " + codeName(e.Code)}, true
	} else if ok {
		return Fault{BadHTTP, "its answer breaks the rules of HTTP/2: " + codeName(e.Code)}, true
	}
	switch errno, _ := errors.AsType[syscall.Errno](err); {
	case is[handshakeError](err):
		return handshakeFault(err), true
	case is[unansweredError](err) && errno != 0:
		return Fault{Terminated, "the connection ended before it answered: " + errno.Error()}, true
	case is[unansweredError](err):
		return Fault{Terminated, "it closed the connection without answering"}, true
	case isEOF(err):
		return Fault{Incomplete, "it closed the connection before the end of its answer"}, true
	case is[textproto.ProtocolError](err):
		return Fault{BadHTTP, "a trailer of its answer is not valid"}, true
	}
	return explainText(err.Error())
}

// explainText knows the errors that have no type by how they begin, which is before anything that they quote.
func explainText(text string) (Fault, bool) {
	const coding = "http_response_transfer_coding"
	for _, known := range []struct {
		Fault
		beginnings []string
	}{
		{Fault{coding, "its answer has a Transfer-Encoding other than chunked"}, []string{"too many transfer encodings", "unsupported transfer encoding"}},
		{Fault{BadHTTP, "its answer has Content-Lengths that differ"}, []string{"http: message cannot contain multiple Content-Length"}},
		{Fault{BadHTTP, "the Content-Length of its answer is not a number"}, []string{"bad Content-Length", "invalid empty Content-Length"}},
		{Fault{coding, "a chunk of its answer ends in a bare line feed"}, []string{"chunked line ends with bare LF"}},
		{Fault{coding, "the chunks of its answer are not valid"}, []string{
			"malformed chunked", "invalid CR in chunked", "empty hex number", "invalid byte in chunk", "http chunk length", "chunked encoding", "header line too long",
		}},
		{Fault{BadHTTP, "a trailer of its answer is too long or cut off"}, []string{"http: unexpected EOF reading trailer", "http: suspiciously long trailer"}},
		{Fault{BadHTTP, "its answer is longer than its Content-Length"}, []string{"net/http: server replied with more than declared"}},
		{Fault{Terminated, "it sent GOAWAY and closed the connection, and may have processed the request"}, []string{"http2: server sent GOAWAY"}},
		{Fault{Terminated, "it refused the new HTTP/2 connection with GOAWAY"}, []string{"http2: Transport received GOAWAY"}},
		{Fault{BadHTTP, "the request's header is longer than it accepts"}, []string{"http2: request header list larger"}},
		{Fault{BadHTTP, "its answer is not valid HTTP/2"}, []string{"connection error: ", "http2: frame too large", "http2: failed reading the frame"}},
		{Fault{BadHTTP, "the request has a header that HTTP/2 does not allow"}, []string{"http2: invalid ", "http: invalid ", "net/http: invalid "}},
		{Fault{BadHTTP, "it switched to another protocol than the client asked for"}, []string{"backend tried to switch"}},
		{Fault{"http_response_content_coding", "its answer can't be decompressed"}, []string{
			"gzip: ", "flate: ", "zlib: ", "brotli: ", "invalid input: ", "window size exceeded", "decompressed size exceeds", "CRC check failed",
		}},
		{Fault{BadTLS, "its TLS records are not valid"}, []string{"tls: ", "local error: tls: "}},
	} {
		for _, beginning := range known.beginnings {
			if strings.HasPrefix(text, beginning) {
				return known.Fault, true
			}
		}
	}
	return Fault{}, false
}

func handshakeFault(err error) Fault {
	timeout, ok := errors.AsType[net.Error](err)
	switch text := err.Error(); {
	case is[tls.RecordHeaderError](err):
		return Fault{BadTLS, "it does not speak TLS"}
	case ok && timeout.Timeout():
		return Fault{TimedOut, "its TLS handshake timed out"}
	case isEOF(err), is[syscall.Errno](err):
		return Fault{BadTLS, "it closed the connection during the TLS handshake"}
	case strings.HasPrefix(text, "tls: server selected unsupported protocol version"):
		return Fault{BadTLS, tooOld}
	case strings.HasPrefix(text, "tls: failed to parse certificate"):
		return Fault{BadCertificate, "its certificate is not valid: it can't be parsed"}
	}
	return Fault{BadTLS, "its TLS handshake is not valid"}
}

const tooOld = "it speaks no TLS version from 1.2 on"

// alertMeaning explains a TLS alert. name is crypto/tls's own for the alert's number.
func alertMeaning(name string) string {
	switch name {
	case "protocol version not supported":
		return tooOld
	case "certificate required":
		return "it wants a client certificate"
	case "handshake failure", "insufficient security level":
		return "it refused the TLS handshake; it has no cipher in common with postern, or wants a client certificate"
	}
	return fmt.Sprintf("it sent the TLS alert %q", name)
}

// certificateFlaw leaves out the names in the certificate, which the server has chosen.
func certificateFlaw(e *tls.CertificateVerificationError) string {
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](e.Err)
	wrong, isWrong := errors.AsType[x509.HostnameError](e.Err)
	switch {
	case is[x509.UnknownAuthorityError](e.Err):
		return "it is signed by an unknown authority"
	case isWrong && len(wrong.Certificate.DNSNames)+len(wrong.Certificate.IPAddresses) == 0:
		return "it has only a Common Name, and no subjectAltName"
	case isWrong:
		return "it is not for " + wrong.Host
	case isInvalid && invalid.Reason == x509.Expired:
		const day = "2006-01-02 15:04 MST"
		return "it is only for the time from " + invalid.Cert.NotBefore.Format(day) + " to " + invalid.Cert.NotAfter.Format(day)
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return "it is not meant for a server"
	case isInvalid:
		return "its issuer may not sign it"
	}
	return "this system does not trust it"
}
