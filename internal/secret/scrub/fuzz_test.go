package scrub

import (
	"bytes"
	"io"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
)

// FuzzStream puts the key between any bytes, and requires that it is gone however they are split or framed.
func FuzzStream(f *testing.F) {
	f.Add("", "", uint16(3))
	f.Add(`{"a":"sk-made\/up\u002`, "%2", uint16(30))
	f.Add(key[:9], key[9:], uint16(11))
	f.Add("\x81\x7e\x00\x16", "\x88\x00", uint16(0))
	f.Add("\x00\x00\x00\x00\x16", "\x01\x00\x00\x00\x01x", uint16(7))
	f.Fuzz(func(t *testing.T, before, after string, at uint16) {
		for _, spelling := range []string{key, url.QueryEscape(key)} {
			text := before + spelling + after
			want, cut := keySet.String(text), int(at)%len(text)
			if strings.Contains(want, spelling) {
				t.Fatalf("the key is left in %q", want)
			}
			for _, in := range []io.Reader{inPieces(text[:cut], text[cut:]), iotest.OneByteReader(strings.NewReader(text))} {
				if got, err := io.ReadAll(&reader{more: (&stream{set: keyNow}).bytesFrom(in)}); err != nil || string(got) != want {
					t.Fatalf("in pieces it is %q, %v; at once %q", got, err, want)
				}
			}
			fragments := appendFrame(appendFrame(nil, 0x01, []byte(text[:cut])), 0x80, []byte(text[cut:]))
			if got := frames(t, fragments); bytes.Contains(got, []byte(spelling)) {
				t.Fatalf("the key is left in the frames %q", got)
			}
		}
		// As frames or messages the bytes may well be refused, but with no more than they hold.
		raw := before + after
		for _, more := range []source{keyNow.framesFrom(strings.NewReader(raw)), keyNow.messagesFrom(strings.NewReader(raw), nil)} {
			if got, _ := io.ReadAll(&reader{more: more}); len(got) > 2*len(raw) {
				t.Fatalf("%d bytes became %d", len(raw), len(got))
			}
		}
	})
}
