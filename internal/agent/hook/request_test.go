package hook

import (
	"strings"
	"testing"
)

func TestSearchWithNoPathReadsItsDirectory(t *testing.T) {
	r, err := ClaudeCode.Read(strings.NewReader(`{"cwd": "/absent/keys", "tool_name": "Grep", "tool_input": {"pattern": "x"}}`), "/absent")
	if err != nil || len(r.Read) == 0 || r.Read[0].Real != "/absent/keys" {
		t.Errorf("got %+v, %v", r.Read, err)
	}
}
