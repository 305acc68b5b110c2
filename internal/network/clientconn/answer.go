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

// Lingering is how long the upload of a failed request is read and dropped.
const Lingering = time.Second

// Describe sets the headers of an answer of postern's own. code is an error type of RFC 9209.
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

// SayLast writes the last answer on an HTTP/1 connection, with e in its status line.
func SayLast(conn net.Conn, status int, e *audit.Event, h http.Header, body string) {
	var b strings.Builder
	fmt.Fprintf(&b, "HTTP/1.1 %d %s\r\n", status, ascii("postern "+explain.Line(e)))
	_ = h.Write(&b)
	b.WriteString("\r\n" + body)
	_ = conn.SetDeadline(time.Now().Add(Lingering))
	_, _ = io.WriteString(conn, b.String())
	// Closing with an upload unread would reset the connection and lose the answer.
	if half, ok := conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}
