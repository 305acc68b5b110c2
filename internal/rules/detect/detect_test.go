package detect

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/testnet"
)

// project runs a script in a new directory, and returns that.
func project(t *testing.T, script string) string {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		testnet.Skip(t, "git is not installed")
	}
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "EMAIL=a@example.com", "GIT_AUTHOR_NAME=A", "GIT_COMMITTER_NAME=A"}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return cmd.Dir
}

func TestPresets(t *testing.T) {
	for script, want := range map[string]string{
		"touch README.md AGENTS.md": "",
		"mkdir -p .claude web services/api; touch web/yarn.lock services/api/go.mod Gemfile":             "claude-code npm go rubygems",
		"mkdir -p node_modules/x .venv a/b/c; touch node_modules/x/setup.py .venv/pom.xml a/b/c/Gemfile": "",
		"git init -q; git remote add a git@github.com:o/r; git remote add b https://u:p@GitLab.com/o/r":  "github gitlab",
		"git init -q; git remote add a ssh://git@gitlab.com:22/o/r":                                      "gitlab",
		"git init -q; git remote add a https://github.com.example/github.com":                            "",
		"git init -q; git config submodule.x.url https://github.com/o/r":                                 "",
		"mkdir .git; mkfifo .git/config; touch Cargo.toml":                                               "cargo",
	} {
		var got []string
		for _, c := range Presets(project(t, script)) {
			got = append(got, c.Preset)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}
