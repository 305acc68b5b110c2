package cookies

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestNetscapeAsPeopleSaveIt(t *testing.T) {
	text, far := fixture(t, "cookies.txt"), time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
	want := []Cookie{
		{Name: "session", Value: "made-up-7f3a9c", Domain: "dash.test", Subdomains: true, Path: "/", Secure: true, HTTPOnly: true},
		{Name: "prefs", Value: `{"a": "b c"}`, Domain: "dash.test", Path: "/app", Expires: far},
		{Name: "empty", Domain: "dash.test", Path: "/", Secure: true},
		{Name: "everywhere", Value: "made-up-b2d4", Domain: "sso.test", Path: "/", Secure: true, Expires: far},
	}
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, variant := range map[string]string{
		"as it is":   text,
		"Windows":    "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"PowerShell": string(wide),
		"no heading": "\ufeff" + httpOnlyMark + strings.SplitN(text, httpOnlyMark, 2)[1],
		"trimmed":    strings.TrimSpace(strings.ReplaceAll(text, "\t\n", "\n")),
		"pasted":     strings.ReplaceAll(text, "\t", "    "),
		"lower case": strings.NewReplacer("TRUE", "true", "FALSE", "false").Replace(text),
		"no expiry":  strings.ReplaceAll(text, "\t0\t", "\t\t"),
		"fractions":  strings.NewReplacer("\t0\t", "\t-1\t", "4102444800", "4102444800.25").Replace(text),
	} {
		if got, err := ReadNetscape([]byte(variant)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestNetscapeMistakes(t *testing.T) {
	for text, want := range map[string]string{
		`[{"name": "session", "value": "made-up"}]`:    "looks like JSON",
		"\nCookie: session=made-up":                    "line 2: a cookie has seven fields",
		"a.test\tTRUE\t/\tTRUE\t0\tid\tmade-up\tmore":  "seven fields",
		"a.test\tmade-up\t/\tTRUE\t0\tid\tx":           "second field",
		"a.test\tTRUE\t/\tTRUE\tid\tmade-up":           "fifth field",
		"a.test\tTRUE\t/\tTRUE\t0\tid\tmade-up\xe9 no": "line 1 is not UTF-8",
	} {
		if _, err := ReadNetscape([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "made-up") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func FuzzNetscape(f *testing.F) {
	f.Add(fixture(f, "cookies.txt"))
	f.Add("dash.test TRUE / TRUE 1e30 a b; c=d\r\n.test\tTRUE\t/\tFALSE\t\tx")
	c := credential(f, f.TempDir(), `hosts = ["dash.test"]`)
	fixed := regexp.MustCompile(`^(line \d+:? )?(it looks like (JSON|UTF-16)|is not UTF-8|a cookie has seven|its (second|fourth|fifth) field)`)
	f.Fuzz(func(t *testing.T, text string) {
		all, err := ReadNetscape([]byte(text))
		if err != nil && !fixed.MatchString(err.Error()) {
			t.Fatalf("the error may quote the file: %v", err)
		}
		j, _, err := Fill(c, all, epoch)
		if err != nil {
			return
		}
		v := visit(t, "https://dash.test/")
		for _, kept := range j.Cookies {
			if again, ok := v.Parse(kept.Line()); !ok || again.Pair() != kept.Pair() {
				t.Fatalf("the host could not have set %+v", kept)
			}
		}
	})
}
