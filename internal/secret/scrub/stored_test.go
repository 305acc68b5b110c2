package scrub

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestACompressedObjectArrivesAsItWasStored(t *testing.T) {
	pack := func(name, text string) []byte {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		w.Name = name
		_, _ = io.WriteString(w, text)
		w.Close()
		return packed.Bytes()
	}
	fetch := func(packed []byte, header http.Header) (*http.Response, []byte, error) {
		header.Set("Content-Encoding", "gzip")
		resp := &http.Response{
			StatusCode: http.StatusOK, Request: &http.Request{Method: http.MethodGet}, Header: header,
			ContentLength: int64(len(packed)), Body: io.NopCloser(bytes.NewReader(packed)),
		}
		defer func() { resp.Body.Close() }()
		if err := keySet.Reply(resp); err != nil {
			return nil, nil, err
		}
		data, err := io.ReadAll(resp.Body)
		return resp, data, err
	}
	fromS3 := func() http.Header { return http.Header{"X-Amz-Request-Id": {"1"}, "Etag": {`"1"`}} }
	text := strings.Repeat("a line of a log\n", 20000)
	clean := pack("log", text)

	//nolint:bodyclose // fetch closes it
	if resp, got, err := fetch(clean, fromS3()); err != nil || !bytes.Equal(got, clean) || resp.Header.Get("Content-Encoding") != "gzip" {
		t.Errorf("got %d bytes of %d: %v", len(got), len(clean), err)
	}
	if _, got, err := fetch(clean, http.Header{}); err != nil || string(got) != text { //nolint:bodyclose // as above
		t.Errorf("another server's reply is not unpacked: %v", err)
	}
	for name, packed := range map[string][]byte{"in the text": pack("", text+key), "in the name": pack(key, text), "cut off": clean[:len(clean)/2]} {
		if _, _, err := fetch(packed, fromS3()); !errors.As(err, new(Unreadable)) { //nolint:bodyclose // as above
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhatIsSetAsideIsBounded(t *testing.T) {
	var open []spool
	for range maxSpooled / maxStored {
		s, err := newSpool(maxStored)
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		open = append(open, s)
	}
	if _, err := newSpool(1); !errors.As(err, new(Unreadable)) {
		t.Errorf("past the limit: %v", err)
	}
	open[0].Close()
	s, err := newSpool(maxStored)
	if err != nil {
		t.Fatalf("after one was closed: %v", err)
	}
	s.Close()
}
