package gitconfig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/postern/postern/internal/test/testnet"
)

// gitIn returns a function that runs the real git, with home as its home.
func gitIn(t *testing.T, home string) func(args ...string) (string, error) {
	if _, err := exec.LookPath("git"); err != nil {
		testnet.Skip(t, "git is not installed")
	}
	return func(args ...string) (string, error) {
		cmd := exec.Command("git", args...)
		cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.Output()
		return string(out), err
	}
}

func TestSyntaxIsGits(t *testing.T) {
	dir := t.TempDir()
	git, path := gitIn(t, dir), filepath.Join(dir, "config")
	pieces := []string{
		"[a]", "[A.b]", `[a "B \" \\ \x"]`, `[a.b "c"]`, "[a b]", "[", "\nkey", "\nKey-2 = ", "\nk=", "\n k = ", "=", "word", "é",
		" ", "  ", "\n", "\r\n", `"`, `" q;# "`, "#", ";", "\\\n", `\n`, `\t`, `\"`, `\\`, `\q`,
	}
	rapid.Check(t, func(t *rapid.T) {
		text := "[s]\n" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 10).Draw(t, "pieces"), "")
		list := func(text []byte) ([]string, error) {
			if err := os.WriteFile(path, text, 0o600); err != nil {
				t.Fatal(err)
			}
			out, err := git("config", "--file", path, "--list", "-z")
			entries := strings.Split(out, "\x00")
			for i, entry := range entries {
				if !strings.Contains(entry, "\n") {
					entries[i] += "\ntrue"
				}
			}
			return entries, err
		}
		want, gitErr := list([]byte(text))
		settings, err := ReadFile(path)
		if (err == nil) != (gitErr == nil) {
			t.Fatalf("%q: got the error %v, and git %v", text, err, gitErr)
		}
		if got, _ := list(Format(settings)); err == nil && !slices.Equal(got, want) {
			t.Fatalf("%q: got %q, and git %q", text, got, want)
		}
	})
}

func TestConditionsAreGits(t *testing.T) {
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	git := gitIn(t, home)
	const repo, branch, remote = "Code/{a}", "topic/x", "https://git.test/org/repo.git"
	for _, args := range [][]string{
		{"init", "-b", branch, repo}, {"-C", repo, "remote", "add", "origin", remote}, {"config", "--file", "included", "user.name", "in"},
	} {
		if _, err := git(args...); err != nil {
			t.Fatal(err)
		}
	}
	path, held := filepath.Join(home, ".gitconfig"), 0
	for _, condition := range []string{
		"gitdir:~/Code/", "gitdir:~/code/", "gitdir/i:~/code/", "gitdir:~/Code", "gitdir:./Code/", "gitdir:Code/", "gitdir:ode/", "gitdir:{a}/.git",
		"gitdir:~/Code/{a}/.git/", "gitdir:~/*/.git", "gitdir:~/**/.git", "gitdir:" + home + "/C[a-z]de/", "gitdir:[", "gitdir:~/",
		"onbranch:topic/", "onbranch:topic", "onbranch:*", "onbranch:topic/?", "unknown:x",
		"hasconfig:remote.*.url:https://git.test/**", "hasconfig:remote.*.url:https://git.test/*", "hasconfig:remote.*.url:https://*/org/*",
	} {
		if err := os.WriteFile(path, fmt.Appendf(nil, "[includeIf %q]\npath = included\n", condition), 0o600); err != nil {
			t.Fatal(err)
		}
		got := false
		l := Loader{Home: home, GitDirs: []string{filepath.Join(home, repo, ".git")}, Branch: branch, Remotes: []string{remote}}
		l.Visit = func(s Setting, _ []string) { got = got || s.Value == "in" }
		if err := l.Load(path); err != nil {
			t.Fatal(err)
		}
		if name, _ := git("-C", repo, "config", "user.name"); got != (name != "") {
			t.Errorf("%s: got %v, unlike git", condition, got)
		} else if got {
			held++
		}
	}
	if held == 0 {
		t.Error("no condition held")
	}
}

func TestAnIncludeLoopEnds(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte("[include]\n"+strings.Repeat("path = config\n", 20)), 0o600); err != nil {
		t.Fatal(err)
	}
	l := Loader{Visit: func(Setting, []string) {}}
	if err := l.Load(path); err == nil || !strings.Contains(err.Error(), "too many includes") {
		t.Errorf("got %v", err)
	}
}

func TestHarmless(t *testing.T) {
	for s, want := range map[Setting]bool{
		{"user", "", "email", "a@b.test"}:                                      true,
		{"color", "diff", "meta", "blue"}:                                      true,
		{"filter", "lfs", "process", "git-lfs filter-process"}:                 true,
		{"url", "https://mirror.test/", "insteadof", "git@git.test:"}:          true,
		{"filter", "lfs", "process", "/host/only"}:                             false,
		{"diff", "x", "algorithm", "y"}:                                        false,
		{"diff", "", "external", "tool"}:                                       false,
		{"core", "", "hookspath", "~/hooks"}:                                   false,
		{"alias", "", "p", "push https://a:b@git.test/"}:                       false,
		{"url", "git@git.test:", "insteadof", "https://git.test/"}:             false,
		{"url", "https://token@git.test/", "insteadof", "a:"}:                  false,
		{"url", "https://git.test/0123456789abcdef0123/", "insteadof", "a:"}:   false,
		{"url", "https://mirror.test/", "insteadof", "https://a:b%@git.test/"}: false,
	} {
		if s.Harmless() != want {
			t.Errorf("%+v: want %v", s, want)
		}
	}
}
