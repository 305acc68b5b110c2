package redis

import (
	"bufio"
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/postern/postern/internal/credential/database"
)

const (
	// standInPrefix starts the name of a command that no server has.
	standInPrefix = "postern-refused-"
	// repeatedLogIn is another such command. It stands for an AUTH that changes nothing, and its error becomes OK.
	repeatedLogIn = "postern-logged-in"
	// maxRefusals is how many different refusals of one connection keep their own words.
	maxRefusals = 256
)

// refusals holds the words of a connection's refusals.
//
// postern doesn't answer a refused command itself. It sends the server an unknown command in its place, and rewords the
// server's error. So the answer keeps its place in a pipeline or among messages, is silenced by CLIENT REPLY, and
// aborts a transaction, all as the server's own refusal would.
type refusals struct {
	mu       sync.Mutex
	messages []string
}

// standIn returns the name of the unknown command that stands for a refusal.
func (r *refusals) standIn(message string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.messages, message)
	if i < 0 {
		if i = len(r.messages); i < maxRefusals {
			r.messages = append(r.messages, message)
		}
	}
	return standInPrefix + strconv.Itoa(i)
}

// reword returns the reply that a server's error stands for, or else the error itself.
func (r *refusals) reword(line []byte) []byte {
	lower := bytes.ToLower(line)
	if bytes.Contains(lower, []byte(repeatedLogIn)) {
		return []byte("+OK\r\n")
	}
	_, after, found := bytes.Cut(lower, []byte(standInPrefix))
	i, err := strconv.Atoi(string(after[:len(after)-len(bytes.TrimLeft(after, "0123456789"))]))
	r.mu.Lock()
	defer r.mu.Unlock()
	if !found || err != nil || i >= len(r.messages) {
		return line
	}
	return []byte(errorLine("NOPERM", r.messages[i]))
}

func errorLine(code, message string) string {
	return "-" + code + " " + strings.NewReplacer("\r", " ", "\n", " ").Replace(message) + "\r\n"
}

// replies passes on what the server sends. It tells lines from the strings between them, and needs no more of their
// structure than that.
func (c *conversation) replies(in *bufio.Reader, out *bufio.Writer) error {
	for isStart := true; ; {
		line, err := in.ReadSlice('\n')
		size, hasString := 0, false
		if isStart && err == nil {
			switch line[0] {
			case '-':
				line = c.refusals.reword(line)
			case '$', '=', '!':
				size, hasString = parseLength(line)
			}
		}
		_, _ = out.Write(line) // An error shows at the next read, which flushes.
		if hasString {
			err = database.Pass(out, in, size)
		}
		if isStart = err == nil; !isStart && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}
