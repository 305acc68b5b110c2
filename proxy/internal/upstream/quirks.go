package upstream

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// maxHeader is the size limit for a reply's header.
const maxHeader = 10 << 20

// A replyReader reads HTTP/1 replies. If net/http refuses or would misread a header that other clients accept, it
// mends the text and has net/http parse that. The client gets only what net/http has parsed, and the connection is
// not used again, so the server and the client can't come to disagree with the proxy on where a reply ends.
type replyReader struct {
	*bufio.Reader
	tape    tape
	inDoubt bool // the next reply may not begin where this one seems to end
}

// A tape can record what is read, and play it again.
type tape struct {
	source    io.Reader
	recording bool
	recorded  []byte
	again     []byte // is read before source
}

func (t *tape) Read(p []byte) (n int, err error) {
	switch {
	case len(t.again) > 0:
		n = copy(p, t.again)
		t.again = t.again[n:]
		return n, nil
	case t.recording && len(t.recorded) > maxHeader:
		return 0, errLongHeader
	}
	if n, err = t.source.Read(p); t.recording {
		t.recorded = append(t.recorded, p[:n]...)
	}
	return n, err
}

func newReplyReader(source io.Reader) *replyReader {
	r := &replyReader{tape: tape{source: source}}
	r.Reader = bufio.NewReader(&r.tape)
	return r
}

// unread returns what has been taken from the source and not yet been read.
func (r *replyReader) unread(to []byte) []byte {
	buffered, _ := r.Peek(r.Buffered())
	return append(append(to, buffered...), r.tape.again...)
}

// play makes text the next that is read, in place of all that is unread.
func (r *replyReader) play(text []byte) {
	r.tape.again = text
	r.Reset(&r.tape)
}

func (r *replyReader) readReply(request *http.Request) (*http.Response, error) {
	t := &r.tape
	t.recorded, t.recording = r.unread(t.recorded[:0]), true
	defer func() {
		if t.recording = false; cap(t.recorded) > 2*r.Size() {
			t.recorded = nil
		}
	}()
	resp, err := http.ReadResponse(r.Reader, request)
	if err == nil && !misread(resp, t.recorded) {
		r.inDoubt = r.inDoubt || announcesStrayBody(resp)
		return resp, nil
	}
	r.inDoubt = true
	if len(t.recorded) > maxHeader {
		return nil, errLongHeader
	}
	r.play(slices.Clone(t.recorded))
	header, err := mend(textproto.NewReader(r.Reader))
	if err != nil {
		return nil, err
	}
	r.play(r.unread(header))
	return http.ReadResponse(r.Reader, request)
}

// announcesStrayBody reports whether a 204 says that it has a body, which net/http leaves unread.
func announcesStrayBody(resp *http.Response) bool {
	return resp.StatusCode == http.StatusNoContent && (resp.TransferEncoding != nil || strings.Trim(resp.Header.Get("Content-Length"), "0") != "")
}

// misread reports whether net/http has overlooked a field that says how the body is encoded, which would hide a secret
// from the scrubber. It ignores a name that ends in a space, and Transfer-Encoding in HTTP/1.0.
func misread(resp *http.Response, text []byte) bool {
	for name := range resp.Header {
		if strings.Contains(name, " ") {
			return true
		}
	}
	return !resp.ProtoAtLeast(1, 1) && bytes.Contains(bytes.ToLower(text), []byte("\ntransfer-encoding:"))
}

// mend reads a reply's status line and header, and returns them in a form that net/http accepts if it can.
func mend(lines *textproto.Reader) ([]byte, error) {
	var line string
	var err error
	for line == "" && err == nil {
		line, err = lines.ReadLine()
	}
	words := strings.Fields(line)
	switch {
	case err != nil:
		return nil, inHeader(err)
	case len(words) == 0 || !strings.HasPrefix(strings.ToUpper(words[0]), "HTTP/"):
		return nil, errNotHTTP
	case len(words) < 2 || len(words[1])-len(strings.TrimLeft(words[1], "0123456789")) != 3:
		return nil, errStatusLine
	}
	header := http.Header{}
	for {
		if line, err = lines.ReadContinuedLine(); err != nil {
			return nil, inHeader(err)
		} else if line == "" {
			break
		}
		name, value, found := strings.Cut(line, ":")
		if name = textproto.TrimString(name); found && httpguts.ValidHeaderFieldName(name) {
			header.Add(name, withoutControls(value))
		}
	}
	mendFraming(header)
	text := bytes.NewBufferString("HTTP/1.1 " + words[1][:3] + "\r\n")
	_ = header.Write(text)
	return append(text.Bytes(), "\r\n"...), nil
}

func withoutControls(value string) string {
	b := []byte(value)
	for i, c := range b {
		if c < ' ' || c == 0x7f {
			b[i] = ' '
		}
	}
	return string(b)
}

// mendFraming drops what is repeated or means nothing in the fields that say where the body ends. It leaves
// contradictions for net/http to refuse.
func mendFraming(h http.Header) {
	tidy := func(name string, drop ...string) {
		items := strings.FieldsFunc(strings.ToLower(strings.Join(h[name], ",")), func(c rune) bool { return c == ',' || c == ' ' })
		h[name] = slices.Compact(slices.DeleteFunc(items, func(item string) bool { return slices.Contains(drop, item) }))
	}
	tidy("Transfer-Encoding", "identity")
	tidy("Trailer", "content-length", "transfer-encoding", "trailer")
	if tidy("Content-Length"); len(h["Transfer-Encoding"]) > 0 {
		delete(h, "Content-Length")
	}
}

// respelled returns r with the usual spelling of the header names that net/http has changed, and that some servers
// know in no other.
func respelled(r *http.Request) *http.Request {
	out := r
	for _, name := range [...]struct{ changed, usual string }{
		{"Soapaction", "SOAPAction"},
		{"Content-Md5", "Content-MD5"},
		{"Sec-Websocket-Key", "Sec-WebSocket-Key"},
		{"Sec-Websocket-Version", "Sec-WebSocket-Version"},
		{"Sec-Websocket-Protocol", "Sec-WebSocket-Protocol"},
		{"Sec-Websocket-Extensions", "Sec-WebSocket-Extensions"},
	} {
		if values := r.Header[name.changed]; values != nil {
			if out == r {
				out = new(*r)
				out.Header = maps.Clone(r.Header)
			}
			out.Header[name.usual] = values
			delete(out.Header, name.changed)
		}
	}
	return out
}
