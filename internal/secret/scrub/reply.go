package scrub

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// A body with a stated length of up to maxGathered is read before its header is forwarded, so that Content-Length
	// can be corrected. gatherTime bounds the wait after the first bytes.
	maxGathered = 64 << 10
	gatherTime  = 250 * time.Millisecond
)

// Reply is like Current.Reply, for secrets that don't change.
func (s *Set) Reply(resp *http.Response) error { return Current(s.itself).Reply(resp) }

// Reply changes resp so that no secret can be read from its header, body or trailer. A compressed body is decompressed,
// unless it is an S3 object that was stored compressed. After an error, the caller must close resp and not forward it.
func (s Current) Reply(resp *http.Response) error {
	resp.Status = strconv.Itoa(resp.StatusCode) + " " + http.StatusText(resp.StatusCode)
	s().header(resp.Header)
	s().header(resp.Trailer)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return s.webSocket(resp)
	}
	if resp.Request.Method == http.MethodHead || resp.StatusCode == http.StatusNotModified || resp.Body == http.NoBody {
		// HTTP/2 lets even these have trailers.
		resp.Body.Close()
		resp.Body, resp.Trailer = http.NoBody, nil
		return nil
	}
	if isStoredPacked(resp) {
		return s.stored(resp)
	}
	plain, err := unpack(resp)
	if err != nil {
		return err
	}
	var more source
	switch kind := strings.ToLower(resp.Header.Get("Content-Type")); {
	case hasMessages(kind):
		decoders, err := decodersFor(slices.Concat(resp.Header["Grpc-Encoding"], resp.Header["Connect-Content-Encoding"]))
		if err != nil {
			return err
		}
		if decoders != nil {
			setLength(resp, -1)
		}
		more = s.messagesFrom(plain, decoders)
	case hasLengths(kind):
		more = (&stream{set: s, fixed: true}).bytesFrom(plain)
	case resp.ContentLength > 0 && resp.ContentLength <= maxGathered && resp.StatusCode != http.StatusPartialContent &&
		!strings.HasPrefix(kind, "text/event-stream"):
		more = s.small(resp)
	default:
		more = (&stream{set: s, fixed: resp.ContentLength >= 0 || resp.StatusCode == http.StatusPartialContent}).bytesFrom(plain)
	}
	raw := resp.Body
	resp.Body = &body{reader{more: func(scratch []byte) ([]byte, error) {
		data, err := more(scratch)
		if errors.Is(err, io.EOF) {
			// A decoder may stop short of the end, where the trailers are.
			if _, err := io.Copy(io.Discard, raw); err != nil {
				return data, err
			}
			s().header(resp.Trailer)
		}
		return data, err
	}}, raw}
	return nil
}

type body struct {
	reader
	io.Closer
}

func hasMessages(contentType string) bool {
	return strings.HasPrefix(contentType, "application/connect+") ||
		strings.HasPrefix(contentType, "application/grpc") && !strings.HasPrefix(contentType, "application/grpc-web-text")
}

// hasLengths reports whether a format prefixes its strings with their lengths, so that a replacement must keep the
// length.
func hasLengths(contentType string) bool {
	return slices.ContainsFunc([]string{"proto", "grpc", "msgpack", "cbor", "thrift", "bson", "amazon.eventstream"},
		func(format string) bool { return strings.Contains(contentType, format) })
}

func (s *Set) header(h http.Header) {
	for name, values := range h {
		for i, value := range values {
			values[i] = s.text(value, strings.HasSuffix(name, "-Bin")) // gRPC's binary metadata, which is protobuf
		}
		// A secret can also be in a header's name. net/http has changed its case, which does little to hide it.
		if slices.ContainsFunc(s.patterns, func(p Pair) bool {
			return len(name) >= len(p.Secret) && strings.Contains(strings.ToLower(name), strings.ToLower(p.Secret))
		}) {
			delete(h, name)
		}
	}
}

func unpack(resp *http.Response) (io.Reader, error) {
	decoders, err := decodersFor(resp.Header["Content-Encoding"])
	switch {
	case err != nil || decoders == nil:
		return resp.Body, err
	case resp.StatusCode == http.StatusPartialContent:
		return nil, Unreadable("it is a part of something compressed")
	}
	delete(resp.Header, "Content-Encoding")
	setLength(resp, -1)
	return decode(resp.Body, decoders), nil
}

// setLength sets the length of a body that has changed, or removes it if n is negative. It also removes the server's
// checksums, which no longer match.
func setLength(resp *http.Response, n int) {
	maps.DeleteFunc(resp.Header, func(name string, _ []string) bool {
		return strings.HasPrefix(name, "X-Amz-Checksum-") ||
			slices.Contains([]string{"Content-Length", "Content-Md5", "Content-Digest", "Repr-Digest", "Digest", "X-Goog-Hash", "X-Amz-Crc32"}, name)
	})
	if resp.ContentLength = int64(n); n >= 0 {
		resp.Header.Set("Content-Length", strconv.Itoa(n))
	}
}

// small scrubs a short body of a stated length.
func (s Current) small(resp *http.Response) source {
	data, rest := gather(resp.Body, int(resp.ContentLength))
	if rest != nil {
		return (&stream{set: s, fixed: true}).bytesFrom(io.MultiReader(bytes.NewReader(data), rest))
	}
	clean := (&stream{set: s}).next(data, true)
	if !bytes.Equal(clean, data) {
		setLength(resp, len(clean))
	}
	return func([]byte) ([]byte, error) { return clean, io.EOF }
}

// gather reads n bytes from r. If that fails or takes too long, it returns what it has, and rest yields the remainder
// or the error.
func gather(r io.Reader, n int) (data []byte, rest io.Reader) {
	buf := make([]byte, n)
	got, err := r.Read(buf)
	var deadline <-chan time.Time
	for got < n && err == nil {
		if deadline == nil {
			deadline = time.After(gatherTime)
		}
		var more int
		done, part := make(chan error, 1), buf[got:]
		go func() {
			var err error
			more, err = r.Read(part)
			done <- err
		}()
		select {
		case err = <-done:
			got += more
		case <-deadline:
			late := &reader{more: func([]byte) ([]byte, error) {
				err := cmp.Or(<-done, io.EOF)
				return part[:more], err
			}}
			return buf[:got], io.MultiReader(late, r)
		}
	}
	if got < n {
		return buf[:got], &reader{err: cutOff(err)}
	}
	return buf, nil
}

// A socket is an upgraded connection whose reads are scrubbed.
type socket struct {
	reader
	io.WriteCloser
}

// CloseWrite passes on a half-close.
func (s *socket) CloseWrite() error {
	if half, ok := s.WriteCloser.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return s.Close()
}

func (s Current) webSocket(resp *http.Response) error {
	conn, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || resp.Header.Get("Sec-Websocket-Extensions") != "" || !strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") {
		return Unreadable("it is not a plain WebSocket")
	}
	resp.Body = &socket{reader{more: s.framesFrom(conn)}, conn}
	return nil
}
