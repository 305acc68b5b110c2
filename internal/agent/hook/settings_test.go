package hook

import (
	"encoding/json"
	"strings"
	"testing"
)

func settingsWith(command string) []byte {
	quoted, _ := json.Marshal(command)
	return []byte(`{"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": ` + string(quoted) + `}]}]}}`)
}

func TestInstallReplacesOnlyItsOwnLine(t *testing.T) {
	for command, want := range map[string]struct{ found, kept bool }{
		"/old/postern hook claude-code || exit 2":                    {true, false},
		"'/a b/postern' hook claude-code --policy '/a&b' || exit 2":  {true, false},
		`'/it'\''s/postern-1.2' hook claude-code || exit 2`:          {true, false},
		"postern hook claude-code":                                   {true, false},
		"linter hook claude-code || exit 2":                          {false, true},
		"/src/postern/linter hook claude-code || exit 2":             {false, true},
		"./lint && postern hook claude-code || exit 2":               {true, true},
		"A=1 /bin/postern hook claude-code || exit 2":                {true, true},
		"postern hook claude-code && ./lint || exit 2":               {true, true},
		"postern hook claude-code 2>>/var/log/postern.log || exit 2": {true, true},
	} {
		before := settingsWith(command)
		if _, found := ClaudeCode.Find(before); found != want.found {
			t.Errorf("%s: found is %t", command, found)
		}
		after, err := ClaudeCode.Install(before, ClaudeCode.Command("/new/postern", ""))
		quoted, _ := json.Marshal(command)
		if err != nil || strings.Contains(string(after), string(quoted)) != want.kept || !strings.Contains(string(after), "/new/postern") {
			t.Errorf("%s: got %v and\n%s", command, err, after)
		}
	}
}

func TestInstallKeepsLineEnds(t *testing.T) {
	after, err := Gemini.Install([]byte("{\r\n  \"a\": 1\r\n}\r\n"), Gemini.Command("postern", ""))
	if text := string(after); err != nil || strings.Count(text, "\n") != strings.Count(text, "\r\n") {
		t.Errorf("got %v and %q", err, text)
	}
}
