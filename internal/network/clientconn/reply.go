package clientconn

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

// Lingering is how long the upload of a failed request is read and discarded. Closing a socket with unread
// data would reset it, and the client would lose the reply.
const Lingering = time.Second

// Describe sets the headers of an error reply from postern itself. code is a Proxy-Status error type from RFC
// 9209.
func Describe(h http.Header, code, details, body string) {
	h.Set("Proxy-Status", fmt.Sprintf("postern; error=%s; details=%s", code, strconv.Quote(ascii(details))))
	h.Set("Content-Type", "text/plain; charset=utf-8")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("Cache-Control", "no-store")
}

func ascii(s string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, s[:min(len(s), 300)])
}

// WriteFinalReply writes the last reply on an HTTP/1 connection. It describes e in the status line, because
// that is all that many clients show of a failed CONNECT.
func WriteFinalReply(conn net.Conn, status int, e *audit.Event, h http.Header, body string) {
	var b strings.Builder
	fmt.Fprintf(&b, "HTTP/1.1 %d %s\r\n", status, ascii("postern "+explain.Line(e)))
	_ = h.Write(&b)
	b.WriteString("\r\n" + body)
	_ = conn.SetDeadline(time.Now().Add(Lingering))
	_, _ = io.WriteString(conn, b.String())
	// Read what the client is still sending, so that closing does not reset the connection.
	if half, ok := conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

// Challenge is the Proxy-Authenticate header of a gateway. It asks for Basic, which every client knows.
const Challenge = `Basic realm="postern", charset="UTF-8"`

// Fix returns the remedy for the refusal e, for the client that was refused. It differs from
// explain.Fix for a gateway's client, who can't change the gateway's rules.
func Fix(e *audit.Event) string {
	switch {
	case e.Reason == audit.Unidentified:
		return ""
	case e.Client == "", e.Reason == audit.ForeignKey, e.Reason == audit.Ambiguous:
		return explain.Fix(e)
	}
	return "to change that, ask whoever runs the gateway; it knows you as " + e.Client
}
