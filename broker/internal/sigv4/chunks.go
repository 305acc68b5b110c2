package sigv4

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"
)

const (
	// maxChunk is the size limit of a chunk, which is held in memory because its signature precedes it. SDKs send 64 or
	// 128 KiB.
	maxChunk = 16 << 20
	// maxTrailer is the size limit of everything after the last chunk.
	maxTrailer = 16 << 10

	chunkMark   = ";chunk-signature="
	trailerMark = "x-amz-trailer-signature:"
	hexLength   = 2 * sha256.Size

	errChunks = BodyError("its body is not in signed chunks of at most 16 MiB, as its " + payloadHeader + " says")
)

// A chain signs the chunks of a body. Each signature also covers the previous one.
type chain struct {
	key             []byte
	scope, previous string // scope begins with the timestamp
}

func newChain(keys Keys, c Claim, now time.Time, seed string) *chain {
	stamp := now.UTC().Format(timeFormat)
	scope := []string{stamp[:8], c.Region, c.Service, "aws4_request"}
	key := []byte("AWS4" + keys.Secret.Reveal())
	for _, part := range scope {
		key = mac(key, part)
	}
	return &chain{key, stamp + "\n" + strings.Join(scope, "/"), seed}
}

func (c *chain) next(kind string, parts ...[]byte) string {
	lines := []string{algorithm + "-" + kind, c.scope, c.previous}
	for _, part := range parts {
		sum := sha256.Sum256(part)
		lines = append(lines, hex.EncodeToString(sum[:]))
	}
	c.previous = hex.EncodeToString(mac(c.key, strings.Join(lines, "\n")))
	return c.previous
}

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// chunks reads a body in aws-chunked encoding and overwrites each signature in place, so that the body keeps the length
// that the client stated.
type chunks struct {
	io.Closer
	in    *bufio.Reader
	chain *chain
	ready bytes.Buffer
	err   error // returned once ready is empty
}

func newChunks(body io.ReadCloser, c *chain) *chunks {
	return &chunks{Closer: body, in: bufio.NewReader(body), chain: c}
}

func (c *chunks) Read(p []byte) (int, error) {
	if c.ready.Len() == 0 && c.err == nil {
		if c.err = c.chunk(); c.err != nil && !errors.Is(c.err, io.EOF) {
			c.ready.Reset()
		}
	}
	if c.ready.Len() == 0 {
		return 0, c.err
	}
	return c.ready.Read(p)
}

// chunk reads and signs the next chunk into ready. It returns io.EOF with the last one.
func (c *chunks) chunk() error {
	line, err := c.in.ReadSlice('\n')
	if err != nil {
		return malformed(err)
	}
	digits, rest, _ := strings.Cut(string(line), chunkMark)
	size, err := strconv.ParseUint(digits, 16, 32)
	if err != nil || size > maxChunk || len(rest) != hexLength+2 || !strings.HasSuffix(rest, "\r\n") {
		return errChunks
	}
	c.ready.Reset()
	c.ready.Write(line)
	start := len(line)
	if size > 0 {
		if _, err := io.CopyN(&c.ready, c.in, int64(size)+2); err != nil {
			return malformed(err)
		} else if !bytes.HasSuffix(c.ready.Bytes(), []byte("\r\n")) {
			return errChunks
		}
	}
	whole := c.ready.Bytes()
	copy(whole[len(digits)+len(chunkMark):], c.chain.next("PAYLOAD", nil, whole[start:start+int(size)]))
	if size > 0 {
		return nil
	}
	return c.trailer()
}

// trailer signs the trailer. It keeps the client's line ends, on which SDKs differ.
func (c *chunks) trailer() error {
	tail, err := io.ReadAll(io.LimitReader(c.in, maxTrailer+1))
	if err != nil {
		return err
	} else if len(tail) > maxTrailer {
		return errChunks
	}
	var canonical []byte
	for line := range bytes.Lines(tail) {
		text := bytes.TrimSpace(line)
		if signature, ok := bytes.CutPrefix(text, []byte(trailerMark)); ok {
			if signature = bytes.TrimSpace(signature); len(signature) != hexLength {
				return errChunks
			}
			copy(signature, c.chain.next("TRAILER", canonical))
		} else if name, value, ok := bytes.Cut(text, []byte(":")); ok {
			canonical = append(canonical, string(bytes.ToLower(name))+":"+string(bytes.TrimSpace(value))+"\n"...)
		}
	}
	c.ready.Write(tail)
	return io.EOF
}

// malformed blames the body for an early end or an overlong line, and passes on a failure of the connection.
func malformed(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) {
		return errChunks
	}
	return err
}
