package githubapp

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func TestExcess(t *testing.T) {
	app := &policy.GitHubApp{Repositories: []string{"acme/app"}, Permissions: map[string]string{"contents": "read"}}
	for reply, want := range map[string]string{
		`{"repositories": [{"full_name": "Acme/App"}], "permissions": {"contents": "read", "metadata": "read"}}`: "",
		`{"repositories": [{"full_name": "acme/other"}]}`:                                                        "repositories",
		`{"permissions": {"contents": "write"}}`:                                                                 "permissions",
		`{"permissions": {"contents": "unheard-of"}}`:                                                            "permissions",
		`{"repository_selection": "all", "permissions": {"issues": "read"}}`:                                     "repositories permissions",
	} {
		var g grant
		if err := json.Unmarshal([]byte(reply), &g); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(g.excess(app), " "); got != want {
			t.Errorf("%s: got %q, want %q", reply, got, want)
		}
	}
}
