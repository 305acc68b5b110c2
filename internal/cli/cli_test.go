package cli

import (
	"strings"
	"testing"
)

func TestHelpSaysWhereToBeginAndGroupsEveryCommand(t *testing.T) {
	root := Root()
	for _, cmd := range root.Commands() {
		if cmd.GroupID == "" && cmd.Name() != "version" {
			t.Errorf("%s is in no group", cmd.Name())
		}
	}
	var out strings.Builder
	root.SetOut(&out)
	root.SetArgs([]string{"--help"})
	if err := root.Execute(); err != nil {
		t.Fatal(err)
	}
	intro, _, _ := strings.Cut(out.String(), "Usage:")
	for _, step := range []string{"postern init", "postern run", "postern log --blocked", "postern allow"} {
		if !strings.Contains(intro, step) {
			t.Errorf("the introduction lacks %q:\n%s", step, intro)
		}
	}
}
