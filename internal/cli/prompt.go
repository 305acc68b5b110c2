package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/postern/postern/internal/util/platform"
)

// stdinIsTerminal reports whether the user can be asked a question.
func stdinIsTerminal() bool { return term.IsTerminal(int(os.Stdin.Fd())) }

// confirm asks a yes-or-no question on standard input. Anything but yes means no.
func confirm(w io.Writer, question string) bool {
	fmt.Fprintf(w, "%s [y/N] ", question)
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

// pasteGap is how long input must pause after a line end for that to end the secret. A pasted key has several lines
// with no pause.
const pasteGap = 250 * time.Millisecond

const (
	interrupt = 'C' & 0x1f
	endOfFile = 'D' & 0x1f
	eraseAll  = 'U' & 0x1f
	erase     = 0x7f
)

// readHidden prints question on out, and returns what is typed or pasted up to Enter, without echoing it.
func readHidden(tty *os.File, out io.Writer, question string) ([]byte, error) {
	fd := int(tty.Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, err
	}
	defer func() {
		_ = term.Restore(fd, before)
		fmt.Fprintln(out)
	}()
	fmt.Fprint(out, question)

	var text []byte
	var spoiled error // reported only at the end, so that the rest of the secret does not go to the shell
	// On Windows a smaller read leaves the rest buffered in os.File, where WaitForInput can't see it.
	buf := make([]byte, 1)
	if runtime.GOOS == "windows" {
		buf = make([]byte, 64<<10)
	}
	for keys := buf[:0]; ; keys = keys[1:] {
		for len(keys) == 0 {
			n, err := tty.Read(buf)
			if err != nil {
				return nil, err
			}
			keys = buf[:n]
		}
		switch c := keys[0]; {
		case c == interrupt:
			return nil, errors.New("interrupted")
		case c == endOfFile, (c == '\r' || c == '\n') && len(keys) == 1 && !platform.WaitForInput(tty, pasteGap):
			return text, spoiled
		case c == eraseAll:
			text, spoiled = nil, nil
		case c == erase, c == '\b':
			_, size := utf8.DecodeLastRune(text)
			text = text[:len(text)-size]
		case c < ' ' && c != '\r' && c != '\n' && c != '\t':
			spoiled = errors.New("an arrow or control key was pressed; try again")
		default:
			text = append(text, c)
		}
	}
}
