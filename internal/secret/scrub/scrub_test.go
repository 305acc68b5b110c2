package scrub

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"
)

const (
	key  = `sk-made/up+5f2a9c71e3=`
	mark = "placeholder-0123456789abcdefghij"
)

var (
	keySet = NewSet([]Pair{{key, mark}})
	keyNow = Current(keySet.itself)
)

func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}

// A spelling is how a server may write text, and how a client reads it back.
type spelling struct {
	write func(string) string
	read  func(string) (string, error)
}

func inBase64(e *base64.Encoding) spelling {
	return spelling{
		func(s string) string { return e.EncodeToString([]byte(s)) },
		func(s string) (string, error) { b, err := e.DecodeString(s); return string(b), err },
	}
}

func inJSON(write func(string) string) spelling {
	return spelling{write, func(s string) (plain string, err error) { err = json.Unmarshal([]byte(s), &plain); return }}
}

func marshal(s string) string { b, _ := json.Marshal(s); return string(b) }

func eachByte(format, s string) (out string) {
	for _, c := range []byte(s) {
		out += fmt.Sprintf(format, c)
	}
	return out
}

func within(outer, inner spelling) spelling {
	return spelling{
		func(s string) string { return outer.write(inner.write(s)) },
		func(s string) (string, error) {
			s, err := outer.read(s)
			plain, innerErr := inner.read(s)
			return plain, errors.Join(err, innerErr)
		},
	}
}

var (
	inQuery = spelling{url.QueryEscape, url.QueryUnescape}
	inPHP   = inJSON(func(s string) string { return strings.ReplaceAll(marshal(s), "/", `\/`) })

	allSpellings = map[string]spelling{
		"raw":             {func(s string) string { return s }, func(s string) (string, error) { return s, nil }},
		"query":           inQuery,
		"path":            {url.PathEscape, url.PathUnescape},
		"all percent":     {func(s string) string { return eachByte("%%%02x", s) }, url.PathUnescape},
		"json":            inJSON(marshal),
		"json slashes":    inPHP,
		"json unicode":    inJSON(func(s string) string { return `"` + eachByte(`\u%04X`, s) + `"` }),
		"base64":          inBase64(base64.StdEncoding),
		"base64url":       inBase64(base64.RawURLEncoding),
		"base64 in query": within(inQuery, inBase64(base64.StdEncoding)),
		"base64 in json":  within(inPHP, inBase64(base64.StdEncoding)),
		"json in query":   within(inQuery, inPHP),
		"query in base64": within(inBase64(base64.StdEncoding), inQuery),
		"json in json":    within(inPHP, inPHP),
		"path in query":   within(inQuery, spelling{url.PathEscape, url.PathUnescape}),
	}
)

type packer interface {
	io.WriteCloser
	Flush() error
}

var packers = map[string]func(io.Writer) packer{
	"gzip":    func(w io.Writer) packer { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) packer { return zlib.NewWriter(w) },
	"DEFLATE": func(w io.Writer) packer { p, _ := flate.NewWriter(w, 1); return p }, // with no wrapping
	"br": func(w io.Writer) packer {
		return brotli.NewWriterOptions(w, brotli.WriterOptions{Quality: 1, LGWin: 10})
	},
	"zstd": func(w io.Writer) packer {
		p, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<10), zstd.WithEncoderLevel(zstd.SpeedFastest))
		return p
	},
}

func pack(encoding string, pieces ...string) []byte {
	var packed bytes.Buffer
	p := packers[encoding](&packed)
	for _, piece := range pieces {
		_, _ = io.WriteString(p, piece)
		_ = p.Flush()
	}
	p.Close()
	return packed.Bytes()
}

func inPieces(pieces ...string) io.Reader {
	var readers []io.Reader
	for _, piece := range pieces {
		readers = append(readers, strings.NewReader(piece))
	}
	return io.MultiReader(readers...)
}

// A made reply has nothing to close.
type made struct{ *http.Response }

func reply(r io.Reader, length int, header ...string) made {
	resp := made{&http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: int64(length), Body: io.NopCloser(r), Request: &http.Request{}}}
	for pair := range slices.Chunk(header, 2) {
		resp.Header.Add(pair[0], pair[1])
	}
	return resp
}

// scrubbed returns the body that a client gets.
func scrubbed(t rapid.TB, s *Set, resp made) string {
	t.Helper()
	if err := s.Reply(resp.Response); err != nil {
		t.Fatal(err)
	}
	got, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(got)
}

func TestEverySplitOfEverySpelling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.OneOf(rapid.StringMatching(`[!-~][ -~]{6,40}[!-~]`), rapid.StringMatching(`k[%\\25u0/+]{6,12}y`)).Draw(t, "secret")
		around := rapid.StringMatching(`[ -~]{0,8}`)
		before, after := around.Draw(t, "before")+"\n", "\n"+around.Draw(t, "after")
		set := NewSet([]Pair{{"another-secret", "other"}, {secret, mark}})
		for name, s := range allSpellings {
			text := s.write(before + secret + after)
			whole := set.String(text)
			plain, err := s.read(whole)
			// In base64 a few bytes of padding keep the rest in step.
			exact := plain == before+mark+after
			padded := strings.Contains(name, "base64") && strings.HasPrefix(plain, before) && strings.HasSuffix(plain, after) && strings.Contains(plain, mark)
			if err != nil || !exact && !padded {
				t.Fatalf("%s: %q became %q, which reads %q, %v", name, text, whole, plain, err)
			}
			for cut := range len(text) {
				if got := scrubbed(t, set, reply(inPieces(text[:cut], text[cut:]), -1)); got != whole {
					t.Fatalf("%s, cut at %d: got %q, want %q", name, cut, got, whole)
				}
			}
			if got := scrubbed(t, set, reply(iotest.OneByteReader(strings.NewReader(text)), -1)); got != whole {
				t.Fatalf("%s, byte by byte: got %q, want %q", name, got, whole)
			}
		}
	})
}

func TestEverySplitInEveryEncoding(t *testing.T) {
	for encoding := range packers {
		for name, s := range allSpellings {
			text := s.write("a " + key + " z")
			want := keySet.String(text)
			// The two halves are flushed apart, and all of it comes byte by byte.
			for cut := range len(text) {
				packed := pack(encoding, text[:cut], text[cut:])
				resp := reply(iotest.OneByteReader(bytes.NewReader(packed)), len(packed), "Content-Encoding", encoding, "Content-Length", "1", "Content-Md5", "x")
				if got := scrubbed(t, keySet, resp); got != want || got == text || len(resp.Header) > 0 {
					t.Fatalf("%s, %s, cut at %d: got %q with %v", encoding, name, cut, got, resp.Header)
				}
			}
		}
	}
	twice := pack("br", string(pack("gzip", key))+string(pack("gzip", key)))
	if got := scrubbed(t, keySet, reply(bytes.NewReader(twice), -1, "Content-Encoding", "gzip, br")); got != mark+mark {
		t.Errorf("two members in two encodings: got %q", got)
	}
}

// The quick scan must find what a search at every place finds.
func TestAgainstAPlainSearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[xy]{8,30}`).Draw(t, "secret")
		parts := rapid.SliceOf(rapid.OneOf(rapid.Just(secret), rapid.Just(secret[1:]), rapid.StringMatching(`[xy.]{0,40}`))).Draw(t, "parts")
		text := strings.Join(parts, "")
		if got, want := NewSet([]Pair{{secret, mark}}).String(text), strings.ReplaceAll(text, secret, mark); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestOnlyAPossibleBeginningIsHeld(t *testing.T) {
	for encoding := range packers {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			defer w.Close()
			resp := reply(r, -1, "Content-Encoding", encoding)
			if err := keyNow.Reply(resp.Response); err != nil {
				t.Fatal(err)
			}
			var got strings.Builder
			go func() { _, _ = io.Copy(&got, resp.Body) }()
			p := packers[encoding](w)
			for _, step := range [][2]string{
				{"data: 1\n\n", "data: 1\n\n"}, {"a " + key[:9], "a "}, {"!", key[:9] + "!"}, {key[:9], ""}, {key[9:], mark},
			} {
				got.Reset()
				_, _ = io.WriteString(p, step[0])
				_ = p.Flush()
				if synctest.Wait(); got.String() != step[1] {
					t.Errorf("%s: after %q came %q, want %q", encoding, step[0], &got, step[1])
				}
			}
		})
	}
}

func TestStatedLengths(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp := reply(inPieces("a"+key[:5], key[5:]), 1+len(key))
		if got := scrubbed(t, keySet, resp); got != "a"+mark || resp.Header.Get("Content-Length") != fmt.Sprint(len(got)) {
			t.Errorf("a short body: got %q with %v", got, resp.Header)
		}
		long := strings.Repeat(".", maxGathered)
		for _, secret := range []string{key, strings.Repeat(key, 2) + "!"} {
			resp = reply(inPieces(long, secret), len(long+secret))
			if got := scrubbed(t, NewSet([]Pair{{secret, mark}}), resp); got != long+(mark + strings.Repeat("x", 20))[:len(secret)] {
				t.Errorf("a long body ends %q", got[len(long):])
			}
		}

		// The header doesn't wait for a body that stalls.
		r, w := io.Pipe()
		resp = reply(io.MultiReader(strings.NewReader(key[:5]), r), len(key))
		if err := keyNow.Reply(resp.Response); err != nil {
			t.Fatal(err)
		}
		go func() { _, _ = io.WriteString(w, key[5:9]); _, _ = io.WriteString(w, key[9:]); w.Close() }()
		if got, err := io.ReadAll(resp.Body); string(got) != mark[:len(key)] || err != nil {
			t.Errorf("a slow body: got %q, %v", got, err)
		}
	})
}

func TestACutOffBodyGivesNothingAway(t *testing.T) {
	for _, length := range []int{-1, 100} {
		resp := reply(io.MultiReader(strings.NewReader("a "+key[:len(key)-1]), iotest.ErrReader(io.ErrUnexpectedEOF)), length)
		if err := keyNow.Reply(resp.Response); err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(resp.Body); string(got) != "a " || err == nil {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestEncodingsThatCannotBeRead(t *testing.T) {
	for offer, want := range map[string]string{"gzip, br": "gzip, br", "sdch, gzip;q=0.5,*": "gzip;q=0.5", "dcb": "identity"} {
		h := http.Header{"Accept-Encoding": {offer}, "Sec-Websocket-Extensions": {"permessage-deflate"}}
		if RestrictEncodings(h); h.Get("Accept-Encoding") != want || len(h) != 1 {
			t.Errorf("%s: got %v", offer, h)
		}
	}
	part := reply(inPieces("x"), 1, "Content-Encoding", "gzip")
	part.StatusCode = http.StatusPartialContent
	for _, resp := range []made{
		part,
		reply(inPieces("x"), 1, "Content-Encoding", key),
		reply(inPieces("x"), 1, "Content-Encoding", "gzip", "Content-Encoding", "compress"),
		reply(inPieces("x"), 1, "Content-Type", "application/grpc", "Grpc-Encoding", "snappy"),
	} {
		if _, ok := errors.AsType[Unreadable](keyNow.Reply(resp.Response)); !ok {
			t.Errorf("%v was let through", resp.Header)
		}
	}
}

func frames(t *testing.T, in []byte) []byte {
	out, err := io.ReadAll(&reader{more: keyNow.framesFrom(iotest.HalfReader(bytes.NewReader(in)))})
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestWebSocketFrames(t *testing.T) {
	const text, last, ping = 0x01, 0x80, 0x89
	frame := func(head byte, payload string) []byte { return appendFrame(nil, head, []byte(payload)) }
	for cut := 1; cut < len(key); cut++ {
		in := slices.Concat(frame(text, "a "+key[:cut]), frame(ping, key), frame(last, key[cut:]+" sk"))
		want := slices.Concat(frame(text, "a "), frame(ping, mark[:len(key)]), frame(last, mark+" sk"))
		if got := frames(t, in); !bytes.Equal(got, want) {
			t.Errorf("cut at %d: got %q", cut, got)
		}
	}
	for _, size := range []int{0, 100, 1<<16 - 30} {
		fill := strings.Repeat(".", size)
		if got := frames(t, frame(text|last, fill+key)); !bytes.Equal(got, frame(text|last, fill+mark)) {
			t.Errorf("after %d bytes: got %.20q", size, got)
		}
	}
	fill := strings.Repeat(".", maxFrame-5)
	if got := frames(t, frame(text|last, fill+key)); !bytes.Equal(got, slices.Concat(frame(text, fill), frame(last, mark))) {
		t.Errorf("a large frame ends %q", got[maxFrame-10:])
	}
	if _, err := keyNow.framesFrom(bytes.NewReader(frame(text|last|0x40, "packed")))(nil); err == nil {
		t.Error("a compressed frame was let through")
	}
}

func TestGRPCMessages(t *testing.T) {
	message := func(flag byte, payload string) string {
		return string(binary.BigEndian.AppendUint32([]byte{flag}, uint32(len(payload)))) + payload
	}
	in := message(0, key) + message(0, "") + message(1, string(pack("gzip", key))) + message(0, "sk")
	want := message(0, mark[:len(key)]) + message(0, "") + message(0, mark[:len(key)]) + message(0, "sk")
	resp := reply(iotest.OneByteReader(strings.NewReader(in)), -1, "Content-Type", "application/grpc+proto", "Grpc-Encoding", "gzip")
	if got := scrubbed(t, keySet, resp); got != want {
		t.Errorf("got %q", got)
	}
}

func TestFormatsWithLengthsKeepThem(t *testing.T) {
	for _, kind := range []string{"application/proto", "application/x-protobuf", "application/cbor"} {
		resp := reply(inPieces(key), len(key), "Content-Type", kind, "Detail-Bin", key)
		if got := scrubbed(t, keySet, resp); got != mark[:len(key)] || resp.Header.Get("Detail-Bin") != got {
			t.Errorf("%s: got %q with %v", kind, got, resp.Header)
		}
	}
	// A body that only claims to be gRPC.
	resp := reply(inPieces("xoxb-made-up"), -1, "Content-Type", "application/grpc")
	if err := NewSet([]Pair{{"xoxb-made-up", mark}}).Reply(resp.Response); err != nil {
		t.Fatal(err)
	}
	if got, _ := io.ReadAll(resp.Body); string(got) != mark[:12] {
		t.Errorf("got %q", got)
	}
}

func BenchmarkScrub(b *testing.B) {
	noise := make([]byte, 32<<10)
	for i := range noise {
		noise[i] = byte(uint32(i*i) * 2654435761 >> 24)
	}
	for name, data := range map[string][]byte{
		"binary": noise,
		"base64": base64.StdEncoding.AppendEncode(nil, noise),
		"json":   bytes.Repeat([]byte(`{"id":20250,"url":"https:\/\/example.test\/a%20b","text":"some words, to scan"},`), 400),
	} {
		b.Run(name, func(b *testing.B) {
			s := &stream{set: keyNow}
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				s.next(data, false)
			}
		})
	}
}
