package scrub

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// An Unreadable error says why a reply can't be searched for secrets. It never quotes the server.
type Unreadable string

func (u Unreadable) Error() string {
	return "its reply can't be searched for secrets: " + string(u)
}

// zstdWindow is the largest window size that HTTP allows (RFC 9659).
const zstdWindow = 8 << 20

type decoder func(io.Reader) (io.Reader, error)

// decoderFor returns nil for an encoding that can't be read.
func decoderFor(name string) decoder {
	switch name {
	case "gzip", "x-gzip":
		return gunzip
	case "deflate":
		return inflate
	case "br":
		return func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil }
	case "zstd":
		// With a concurrency of 1 the decoder starts no goroutines, and so needs no Close.
		return func(r io.Reader) (io.Reader, error) {
			return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(zstdWindow))
		}
	}
	return nil
}

// gunzip reads one gzip member at a time. In multistream mode, gzip would hold back the end of a member until the next
// one begins.
func gunzip(r io.Reader) (io.Reader, error) {
	packed, members, between := bufio.NewReader(r), new(gzip.Reader), true
	return &reader{more: func(scratch []byte) ([]byte, error) {
		if between {
			if err := members.Reset(packed); err != nil {
				return nil, err
			}
			members.Multistream(false)
		}
		n, err := members.Read(scratch)
		if between = errors.Is(err, io.EOF); between {
			err = nil
		}
		return scratch[:n], err
	}}, nil
}

// inflate reads the deflate encoding with or without the zlib header, which some servers omit.
func inflate(r io.Reader) (io.Reader, error) {
	packed := bufio.NewReader(r)
	head, err := packed.Peek(2)
	if err != nil && len(head) == 0 {
		return nil, err
	}
	if len(head) == 2 && head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
		return zlib.NewReader(packed)
	}
	return flate.NewReader(packed), nil
}

// decodersFor returns the decoders for a header that lists encodings, in the order in which the encodings were applied.
func decodersFor(values []string) ([]decoder, error) {
	var decoders []decoder
	for name := range strings.SplitSeq(strings.ToLower(strings.Join(values, ",")), ",") {
		switch name = strings.TrimSpace(name); name {
		case "", "identity", "none", "binary", "utf-8": // some servers say the last three of a body that is not encoded
			continue
		}
		if decoders = append(decoders, decoderFor(name)); decoderFor(name) == nil || len(decoders) > 2 {
			return nil, Unreadable("it is in an encoding other than gzip, deflate, br and zstd")
		}
	}
	return decoders, nil
}

// decode returns a reader that undoes the encodings. It does not touch r until it is first read.
func decode(r io.Reader, decoders []decoder) io.Reader {
	for _, open := range slices.Backward(decoders) {
		var plain io.Reader
		packed := r
		r = &reader{more: func(scratch []byte) (_ []byte, err error) {
			if plain == nil {
				if plain, err = open(packed); err != nil {
					return nil, err
				}
			}
			n, err := plain.Read(scratch)
			return scratch[:n], err
		}}
	}
	return r
}

// RestrictEncodings removes from a request's header every offer of an encoding that this package can't decode.
func RestrictEncodings(h http.Header) {
	// The only WebSocket extension in use is compression.
	delete(h, "Sec-Websocket-Extensions")
	for _, name := range []string{"Accept-Encoding", "Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		if h[name] == nil {
			continue
		}
		offers := strings.Split(strings.Join(h[name], ","), ",")
		kept := slices.DeleteFunc(slices.Clone(offers), func(offer string) bool {
			encoding, _, _ := strings.Cut(offer, ";")
			_, err := decodersFor([]string{encoding})
			return err != nil
		})
		if len(kept) == 0 {
			h[name] = []string{"identity"}
		} else if len(kept) < len(offers) {
			h[name] = []string{strings.TrimSpace(strings.Join(kept, ","))}
		}
	}
}
