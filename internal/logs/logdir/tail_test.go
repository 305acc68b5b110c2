package logdir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestATailWaitsForWholeLines(t *testing.T) {
	tail := Tail{Path: filepath.Join(t.TempDir(), "log")}
	line := func(host string) string { return `{"v":1,"kind":"dns","host":"` + host + "\"}\n" }
	for _, c := range []struct {
		file  string
		final bool
		want  string
	}{
		{line("a") + line(strings.Repeat("x", 9000))[:8000], false, "1 a"},
		// The writer took the half line back.
		{line("a") + line("b")[:20], false, ""},
		{line("a") + line("b") + "junk\n" + line("c")[:9], false, "2 b,line 3: it is not a postern event"},
		{line("a") + line("b") + "junk\n" + line("c")[:9], true, "line 4: it is cut short"},
		{"", false, tail.Path + " was cut or replaced while it was being followed"},
	} {
		must(t, os.WriteFile(tail.Path, []byte(c.file), 0o600))
		var got []string
		for rec, err := range tail.Read(c.final) {
			if err != nil {
				got = append(got, err.Error())
			} else {
				got = append(got, fmt.Sprint(rec.Number, " ", rec.Host))
			}
		}
		if strings.Join(got, ",") != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
