//go:build unix

package toolgate

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

const testPolicy = `
allow "docs" { hosts = ["docs.example.com"] }
commands {
  ask  = ["git push *"]
  deny = ["terraform destroy *"]
}
filesystem {
  read = ["~/notes"]
  hide = ["/private/"]
}
database {
  url = env("DATABASE_URL")
  key = file("~/notes/database.key")
}
`

func TestJudge(t *testing.T) {
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	workspace := filepath.Join(home, "app")
	for _, dir := range []string{workspace, filepath.Join(home, "notes")} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("HOME", home)
	t.Chdir(workspace)
	p, err := project.Find()
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(home, "policy.hcl")
	c := p.Config(policy.File{Layer: policy.User, Path: path})
	c.Contents = map[string]string{path: testPolicy}
	pol, err := policy.Load(c)
	if err != nil {
		t.Fatal(err)
	}
	file := func(name string) []hook.Path { return []hook.Path{{Real: filepath.Join(workspace, name)}} }
	for name, test := range map[string]struct {
		call hook.Call
		want audit.Decision
	}{
		"an ordinary command":           {hook.Call{Command: "ls"}, audit.Allow},
		"a denied command":              {hook.Call{Command: "ls && terraform destroy"}, audit.Deny},
		"a question":                    {hook.Call{Command: "git push", CanAsk: true}, audit.Ask},
		"a question that can't be put":  {hook.Call{Command: "git push"}, audit.Deny},
		"an allowed URL":                {hook.Call{URLs: []string{"https://docs.example.com/a"}}, audit.Allow},
		"one of two URLs":               {hook.Call{URLs: []string{"https://docs.example.com/", "https://other.example.com/"}}, audit.Deny},
		"writing in the workspace":      {hook.Call{Write: file("main.go")}, audit.Allow},
		"writing a git hook":            {hook.Call{Write: file(".git/hooks/pre-commit")}, audit.Deny},
		"reading a hidden file":         {hook.Call{Read: file("private/plan")}, audit.Deny},
		"reading a granted file":        {hook.Call{Read: file("../notes/todo")}, audit.Allow},
		"writing a read-only grant":     {hook.Call{Write: file("../notes/todo")}, audit.Deny},
		"reading a secret in the grant": {hook.Call{Read: file("../notes/database.key")}, audit.Deny},
		"reading outside every grant":   {hook.Call{Read: file("../other")}, audit.Deny},
	} {
		if got, _ := (Gate{Policy: pol, Project: p}).Judge(test.call); got.Decision != test.want {
			t.Errorf("%s: got %s (%s), want %s", name, got.Decision, got.Message, test.want)
		}
	}
}
