package gitignore_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/postern/postern/internal/format/gitignore"
)

func TestRulesMatchAsGitDoes(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil || runtime.GOOS == "windows" {
		t.Skip("needs git, and file names that Windows forbids")
	}
	const (
		top   = "\ufeff*.o\r\n# note\n!keep.o\n/root\nbuild/\ndoc/*.txt\ndeep/**/x\nall/**\n{a,b}\n\\#hash\n\\!bang\nspace\\ \ntrim  \n[c-d]1\n~/home\n[\n"
		inner = "!b.o\n/only\n"
	)
	paths := strings.Split("a.o,keep.o,sub/a.o,sub/b.o,b.o,root,sub/root,build/,sub/build,doc/a.txt,doc/more/a.txt,deep/x,deep/1/2/x,all/,all/a,"+
		"a,#hash,# note,!bang,space ,space,trim,c1,e1,home,only,sub/only,sub/more/only,[", ",")
	dir := t.TempDir()
	git := func(args ...string) error {
		cmd := exec.Command("git", args...)
		cmd.Dir, cmd.Env = dir, []string{"GIT_CONFIG_NOSYSTEM=1", "HOME=" + dir}
		return cmd.Run()
	}
	for name, text := range map[string]string{".gitignore": top, "sub/.gitignore": inner, "build/f": "", "all/a": ""} {
		_ = os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755)
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if err := git("init"); err != nil {
		t.Fatal(err)
	}
	rules := gitignore.Rules{}.With(".gitignore", ".", []byte(top)).With("sub/.gitignore", "sub", []byte(inner))
	for _, path := range append(paths, "{a,b}") {
		name, isDir := strings.CutSuffix(path, "/")
		_, got := rules.Match(name, isDir)
		if want := git("check-ignore", "-q", "--", name) == nil; got != want {
			t.Errorf("%q: ignored is %v, and git says %v", path, got, want)
		}
	}
}
