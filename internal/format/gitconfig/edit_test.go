package gitconfig

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestChangesTurnOneFileIntoAnother(t *testing.T) {
	pieces := []string{"[a]\n", "[a] ", "[b \"x\"]\n", "\tk = 1\n", "k = \" 2#\"\n", "\tl\n", "l = a\\\nb ; why\n", "m=\r\n", "# note\n", "\n"}
	file := rapid.Custom(func(t *rapid.T) string {
		return "[a]\n" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 9).Draw(t, "pieces"), "")
	})
	rapid.Check(t, func(t *rapid.T) {
		first, second := file.Draw(t, "first"), file.Draw(t, "second")
		before, _ := Parse("", []byte(first))
		after, _ := Parse("", []byte(second))
		text := []byte(first)
		for _, c := range Diff(before, after) {
			text = c.Apply(text)
		}
		if got, err := Parse("", text); err != nil || Diff(got, after) != nil || strings.Count(string(text), "# note") != strings.Count(first, "# note") {
			t.Fatalf("got %q, %v", text, err)
		}
	})
}

func TestApplyWritesAsGitDoes(t *testing.T) {
	const start = "# mine\n[core]\n\tbare = false\n[branch \"old\"]\n\tremote = origin\n"
	text := []byte(start)
	for _, c := range []Change{
		{Name: Setting{Section: "core", Name: "filemode"}, New: []string{"true"}},
		{Name: Setting{Section: "branch", Subsection: "old", Name: "remote"}},
		{Name: Setting{Section: "branch", Subsection: "new", Name: "remote"}, New: []string{"origin"}},
		{Name: Setting{Section: "branch", Subsection: "new", Name: "merge"}, New: []string{"refs/heads/new"}},
	} {
		text = c.Apply(text)
	}
	if want := "# mine\n[core]\n\tbare = false\n\tfilemode = true\n[branch \"new\"]\n\tremote = origin\n\tmerge = refs/heads/new\n"; string(text) != want {
		t.Errorf("got %q", text)
	}
}
