package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func TestLimitCapsUnprotectAndReveal(t *testing.T) {
	const editor = `limit { unprotect = [".vscode/", "/.envrc"] };`
	for _, c := range []struct {
		admin, user, want string
		dropped           int
	}{
		{"", `"*"`, "[[*]]", 0},
		{`limit { hosts = [] }`, `"*"`, "[[*]]", 0},
		{`limit { unprotect = [] }`, `".envrc"`, "[]", 1},
		{`limit { user_rules = false }`, `".envrc"`, "[]", 1},
		{`limit { user_rules = false };` + editor, `".vscode/"`, "[[.vscode/]]", 0},
		{`limit { user_rules = false }; filesystem { unprotect = [".envrc"] }`, `".mcp.json"`, "[[.envrc]]", 1},
		{editor, `".vscode/settings.json", "web/.vscode/*.json", "/.vscode/", "./.envrc"`, "[[.vscode/settings.json web/.vscode/*.json /.vscode/ /.envrc]]", 0},
		{editor, `".envrc", "*.json", "/*", ".vscode*/x", "**/tasks.json", "{.vscode/a,.mcp.json}", "/.vscode"`, "[]", 7},
		{editor, `".vscode/*", ".claude/", "!tasks.json"`, "[[.vscode/* !tasks.json]]", 1},
		{editor, `".claude/", "!hooks/"`, "[]", 1},
		{editor + `limit { unprotect = [".envrc"] }`, `".vscode/", "/.envrc"`, "[[/.envrc]]", 1},
	} {
		p := under(t, c.admin, "filesystem { unprotect = ["+c.user+"] }")
		if got := fmt.Sprint(p.Settings().Filesystem.Unprotect); got != c.want || len(p.Settings().Dropped) != c.dropped {
			t.Errorf("%s | %s\n got %s, without %v\nwant %s, without %d", c.admin, c.user, got, p.Settings().Dropped, c.want, c.dropped)
		}
		p = under(t, strings.ReplaceAll(c.admin, "unprotect", "reveal"), "filesystem { reveal = ["+c.user+"] }")
		if got := fmt.Sprint(p.Settings().Filesystem.Reveal); got != c.want || len(p.Settings().Dropped) != c.dropped {
			t.Errorf("with reveal: %s | %s\n got %s, without %v\nwant %s, without %d", c.admin, c.user, got, p.Settings().Dropped, c.want, c.dropped)
		}
	}
}

func TestUnprotectMistakes(t *testing.T) {
	for text, want := range map[string]string{
		`filesystem { unprotect = ["~/.claude/"] }`:    "only within the workspace",
		`filesystem { unprotect = ["../lib/.envrc"] }`: "only within the workspace",
		`filesystem { unprotect = ["!.envrc"] }`:       "an exception to nothing",
		`filesystem { unprotected = [".envrc"] }`:      `"unprotect"`,
		`filesystem { reveal = ["~/.npmrc"] }`:         "reveal applies only within the workspace",
		`limit { unprotect = [".vscode/*", "!a"] }`:    "takes no exceptions",
	} {
		if _, err := policy.Load(layered(text, "")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestUnprotectWaitsForTheNextRun(t *testing.T) {
	c := layered("", `filesystem { unprotect = [".envrc"] }`)
	c.Running = under(t, "", "")
	p, err := policy.Load(c)
	if err != nil {
		t.Fatal(err)
	}
	if got := p.Settings().Filesystem.Unprotect; got != nil || fmt.Sprint(p.Settings().Postponed) != "[filesystem]" {
		t.Errorf("got %q, and postponed %q", got, p.Settings().Postponed)
	}
}
