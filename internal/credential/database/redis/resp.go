package redis

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

// maxHeld is the most of one command that is held in memory, in bytes. It is also Redis's limit for an inline command.
// The arguments that no decision depends on are passed on as they arrive, and have no limit but the server's.
const maxHeld = 64 << 10

// heldOverhead is what an argument counts for besides its bytes, so that empty ones are bounded too.
const heldOverhead = 16

// A protocolError is a command after which the start of the next one is unknown, so the connection must end.
type protocolError string

func (e protocolError) Error() string { return string(e) }
func (e protocolError) Unwrap() error {
	return &database.Refusal{Reason: audit.Protocol, Message: string(e)}
}

const (
	errMalformed protocolError = "what it sent is not Redis's protocol"
	errQuotes    protocolError = "an inline command has unbalanced quotes"
	errTooLarge  protocolError = "postern must read this command whole, and it is larger than 64 KiB"
)

// A command is one command of a client, of which only the first arguments may have been read.
type command struct {
	in     *bufio.Reader
	args   []string // the name, and the arguments that have been read
	unread int
	held   int
}

// next reads the name of the next command. Like Redis, it skips empty ones.
func (c *command) next() error {
	for c.args, c.unread, c.held = c.args[:0], 0, 0; len(c.args) == 0; {
		first, err := c.in.Peek(1)
		if err != nil {
			return err
		}
		if first[0] != '*' {
			err = c.readInline()
		} else if c.unread, err = readLength(c.in, '*'); err == nil {
			err = c.read(1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// read reads arguments until args has n, or all that there are.
func (c *command) read(n int) error {
	for ; c.unread > 0 && len(c.args) < n; c.unread-- {
		size, err := readLength(c.in, '$')
		if err != nil {
			return err
		}
		if size > maxHeld-heldOverhead-c.held {
			return errTooLarge
		}
		c.held += size + heldOverhead
		var arg strings.Builder
		if err := passBulk(&arg, c.in, size); err != nil {
			return err
		}
		c.args = append(c.args, arg.String())
	}
	return nil
}

func (c *command) readAll() error { return c.read(math.MaxInt) }

// word returns args[i] as Redis compares keywords: in any case, and up to a zero byte. It is empty if there is none.
func (c *command) word(i int) string {
	if i >= len(c.args) {
		return ""
	}
	word, _, _ := strings.Cut(c.args[i], "\x00")
	return strings.ToLower(word)
}

// pass writes the command to out. It writes every length itself, and never the client's own, so the server can't find
// other boundaries than postern has.
func (c *command) pass(out *bufio.Writer) error {
	writeLength(out, '*', len(c.args)+c.unread)
	for _, arg := range c.args {
		writeLength(out, '$', len(arg))
		_, _ = out.WriteString(arg)
		_, _ = out.WriteString("\r\n")
	}
	for ; c.unread > 0; c.unread-- {
		size, err := readLength(c.in, '$')
		if err != nil {
			return err
		}
		writeLength(out, '$', size)
		if err := passBulk(out, c.in, size); err != nil {
			return err
		}
		_, _ = out.WriteString("\r\n")
	}
	return nil
}

// skip discards the unread arguments.
func (c *command) skip() error { return c.pass(bufio.NewWriterSize(io.Discard, 64)) }

// writeCommand writes a command of postern's own. An error shows when out is flushed.
func writeCommand(out *bufio.Writer, args ...string) { _ = (&command{args: args}).pass(out) }

func writeLength(out *bufio.Writer, kind byte, n int) {
	_, _ = out.Write(append(strconv.AppendInt(append(out.AvailableBuffer(), kind), int64(n), 10), '\r', '\n'))
}

// readLength reads a line such as "$5".
func readLength(in *bufio.Reader, kind byte) (int, error) {
	line, err := in.ReadSlice('\n')
	if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
		return 0, err
	}
	if n, ok := parseLength(line); ok && line[0] == kind {
		return n, nil
	}
	return 0, errMalformed
}

func parseLength(line []byte) (n int, ok bool) {
	digits, ok := bytes.CutSuffix(line[1:], []byte("\r\n"))
	length, err := strconv.ParseUint(string(digits), 10, 31)
	return int(length), ok && err == nil
}

// passBulk copies size bytes, and drops the line end that must follow them.
func passBulk(out io.Writer, in *bufio.Reader, size int) error {
	if err := database.Pass(out, in, size); err != nil {
		return err
	}
	end, err := in.Peek(2)
	if err != nil {
		return err
	}
	if string(end) != "\r\n" {
		return errMalformed
	}
	_, err = in.Discard(2)
	return err
}

// readInline reads a command as a person types it, on one line.
func (c *command) readInline() (err error) {
	var line []byte
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = c.in.ReadSlice('\n')
		if line = append(line, part...); len(line) > maxHeld {
			return errTooLarge
		}
	}
	const blanks = " \t\r\n"
	for rest := strings.Trim(string(line), blanks); err == nil && rest != ""; rest = strings.TrimLeft(rest, blanks) {
		end := strings.IndexAny(rest, blanks+`"'`)
		if end < 0 {
			end = len(rest)
		}
		arg, quoted := rest[:end], ""
		if rest = rest[end:]; rest != "" && (rest[0] == '"' || rest[0] == '\'') {
			if quoted, rest, err = unquote(rest); rest != "" && !strings.Contains(blanks, rest[:1]) {
				err = errQuotes
			}
		}
		c.args = append(c.args, arg+quoted)
	}
	return err
}

// unquote reads the quoted string at the start of text, with Redis's escapes.
func unquote(text string) (value, rest string, err error) {
	var b []byte
	for quote, i := text[0], 1; i < len(text); i++ {
		c := text[i]
		if c == quote {
			return string(b), text[i+1:], nil
		}
		if c == '\\' && i+1 < len(text) && (quote == '"' || text[i+1] == quote) {
			i++
			if c = text[i]; c == 'x' && i+2 < len(text) {
				if n, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
					c, i = byte(n), i+2
				}
			} else if at := strings.IndexByte("nrtba", c); at >= 0 {
				c = "\n\r\t\b\a"[at]
			}
		}
		b = append(b, c)
	}
	return "", "", errQuotes
}
