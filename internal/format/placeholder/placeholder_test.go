package placeholder

import (
	"regexp"
	"strings"
	"testing"
)

func TestShapes(t *testing.T) {
	for text, want := range map[string]string{
		"":                      `postern-placeholder-[a-z0-9]{26}`,
		"sk-ant-":               `sk-ant-[A-Za-z0-9]{32}`,
		"AKIA{upper:16}":        `AKIA[A-Z0-9]{16}`,
		"{digits:9}:{hex:16}AA": `[0-9]{9}:[0-9a-f]{16}AA`,
		"{uuid}":                `[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-a[0-9a-f]{3}-[0-9a-f]{12}`,
		"{jwt}":                 `eyJ[\w-]+\.eyJ[\w-]+\.\w{43}`,
	} {
		s, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := s.New(); !regexp.MustCompile("^"+want+"$").MatchString(got) || got == s.New() {
			t.Errorf("%q gave %q", text, got)
		}
		key, unkeyed := []byte("a key"), s.Derive(nil, "A")
		if got := s.Derive(key, "A"); !regexp.MustCompile("^"+want+"$").MatchString(got) || got != s.Derive(key, "A") ||
			got == s.Derive(key, "B") || got == s.Derive([]byte("another"), "A") || unkeyed == s.Derive(nil, "A") {
			t.Errorf("%q derived %q", text, got)
		}
	}
	for text, want := range map[string]string{
		"{hex:15}": "too little", "{hex}": "not a field", "{hex:0}": "not a field", "{secret}": "not a field",
		"a b": "letters", "{hex:32": "letters", "a}": "letters", "a\"b{uuid}": "letters",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
