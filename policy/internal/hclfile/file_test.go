package hclfile

import "testing"

// A preset may quote the user's settings, so a template must not get past ParseOwn either.
func TestParseOwnRefusesTemplates(t *testing.T) {
	for text, want := range map[string]string{`key = "a$${b}"`: "a${b}", `key = "plain"`: "plain", `key = "${1}"`: "", `key = "%{ if true }a%{ endif }"`: ""} {
		var f File
		got := ""
		if top := f.ParseOwn(text); top != nil {
			got = top.Get("key").Text()
		}
		if got != want || (len(f.Mistakes) == 0) != (want != "") {
			t.Errorf("%s: got %q and the mistakes %v, want %q", text, got, f.Mistakes, want)
		}
	}
}
