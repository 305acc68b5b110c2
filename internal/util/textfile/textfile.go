// Package textfile reads the text files that people write by hand, however
// their editor saved them.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"
)

// Read returns the bytes of a regular file of at most limit bytes. It never
// waits on a FIFO or a device that was put in the file's place.
func Read(path string, limit int64) ([]byte, error) {
	irregular := &fs.PathError{Op: "read", Path: path, Err: errors.New("not a regular file")}
	// Merely opening a device can do something.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, irregular
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, irregular
	}
	buf := bytes.NewBuffer(make([]byte, 0, min(info.Size(), limit)+bytes.MinRead))
	if _, err := buf.ReadFrom(io.LimitReader(f, limit+1)); err != nil {
		return nil, err
	}
	if int64(buf.Len()) > limit {
		return nil, &fs.PathError{Op: "read", Path: path, Err: fmt.Errorf("larger than the limit of %d KiB", limit>>10)}
	}
	return buf.Bytes(), nil
}

// Decode turns UTF-8 or UTF-16, with or without a byte order mark and with any
// kind of line end, into UTF-8 with LF.
func Decode(raw []byte) (string, error) {
	if order, ok := utf16Order(raw); ok {
		if len(raw)%2 != 0 {
			return "", errors.New("it looks like UTF-16 but ends in half a character; save it as UTF-8")
		}
		var err error
		if raw, err = xunicode.UTF16(order, xunicode.UseBOM).NewDecoder().Bytes(raw); err != nil {
			return "", err
		}
	}
	text := strings.TrimLeft(string(raw), "\ufeff")
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") {
		return text, nil
	}
	number := 1
	for line := range strings.Lines(text) {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			break
		}
		number++
	}
	return "", fmt.Errorf("line %d is not UTF-8 or UTF-16 text; save the file as UTF-8", number)
}

// IsPlain reports whether Decode would return text as it is. It is false for none.
func IsPlain(text string) bool {
	return text != "" && !strings.HasPrefix(text, "\ufeff") && !strings.Contains(text, "\r") && !strings.Contains(text, "\x00") && utf8.ValidString(text)
}

// utf16Order recognises UTF-16 by its mark, or by an ASCII first character.
func utf16Order(raw []byte) (xunicode.Endianness, bool) {
	switch {
	case len(raw) < 2:
	case raw[0] == 0xff && raw[1] == 0xfe, raw[0] != 0 && raw[1] == 0:
		return xunicode.LittleEndian, true
	case raw[0] == 0xfe && raw[1] == 0xff, raw[0] == 0 && raw[1] != 0:
		return xunicode.BigEndian, true
	}
	return xunicode.BigEndian, false
}

// IsBlank reports whether r is a space, or one of the invisible characters
// that come along with pasted text.
func IsBlank(r rune) bool {
	return unicode.IsSpace(r) || r == '\u200b' || r == '\u2060' || r == '\ufeff' || r == '\u200e' || r == '\u200f'
}

// Trim removes blanks from both ends of s.
func Trim(s string) string { return strings.TrimFunc(s, IsBlank) }

// CurlyQuotes are the characters that word processors put in place of quotes.
const CurlyQuotes = "“”„‘’«»"

// Printable replaces whatever a terminal would act on rather than show with
// an escape such as \x1b.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		switch {
		case unicode.IsGraphic(r):
			b.WriteRune(r)
		case r < utf8.RuneSelf:
			fmt.Fprintf(&b, `\x%02x`, r)
		default:
			fmt.Fprintf(&b, `\u%04x`, r)
		}
	}
	return b.String()
}
