package textfile

import (
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	long := strings.Repeat("a.test\n", 1000)
	for raw, want := range map[string]string{
		"":                                "",
		"\ufeff":                          "",
		"é\n":                             "é\n",
		"\ufeffa\r\nb\rc":                 "a\nb\nc",
		"\xff\xfe\xe9\x00\r\x00\n\x00":    "é\n",
		"\xfe\xff\x00\xe9":                "é",
		"# caf\ufffd, as pasted\na = 1\n": "# caf\ufffd, as pasted\na = 1\n",
		long:                              long,
		"\ufeff" + long:                   long,
	} {
		if got, err := Decode([]byte(raw)); got != want || err != nil {
			t.Errorf("Decode(%.40q) = %.40q, %v; want %.40q", raw, got, err, want)
		}
	}
}

func TestDecodeNamesTheLineThatIsNotText(t *testing.T) {
	for name, c := range map[string]struct{ raw, line string }{
		"Latin-1":                        {"a\nb\xfc\n", "line 2 "},
		"Latin-1 after a UTF-8 mark":     {"\ufeffa\nb\xfc\n", "line 2 "},
		"UTF-16 with no mark":            {"a\x00\n\x00", "line 1 "},
		"UTF-16 with a newline appended": {"\xff\xfea\x00\n\x00b\x00\n", "line 2 "},
		"UTF-32":                         {"\xff\xfe\x00\x00a\x00\x00\x00", "line 1 "},
	} {
		if _, err := Decode([]byte(c.raw)); err == nil || !strings.HasPrefix(err.Error(), c.line) || !strings.HasSuffix(err.Error(), "save the file as UTF-8") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestPrintable(t *testing.T) {
	if got, want := Printable("é\x1b[2J\n\u202e"), `é\x1b[2J\x0a\u202e`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
