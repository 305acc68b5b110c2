package shim

import (
	"strings"
	"testing"
)

func TestMayWrite(t *testing.T) {
	for line, want := range map[string]bool{
		"": false, "--version": false, "status -s": false, "-C checkout -c a=b --no-pager log": false, "--git-dir=x diff": false, "-C": false,
		"checkout main": true, "-C status pull": true, "--work-tree log reset": true, "my-alias status": true,
	} {
		if got := mayWrite(strings.Fields(line)); got != want {
			t.Errorf("git %s: got %t, want %t", line, got, want)
		}
	}
}
