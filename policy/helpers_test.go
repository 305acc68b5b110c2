package policy_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/policy"
)

// loadFiles writes the files into a new workspace and loads its postern.hcl,
// over user.hcl if there is one.
func loadFiles(t testing.TB, files map[string]string, allow ...string) (*policy.Policy, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c := policy.Config{Workspace: dir, Home: "/home/someone", Allow: allow}
	if _, ok := files["user.hcl"]; ok {
		c.Files = append(c.Files, policy.File{Layer: policy.User, Path: filepath.Join(dir, "user.hcl")})
	}
	c.Files = append(c.Files, policy.File{Layer: policy.Project, Path: filepath.Join(dir, "postern.hcl")})
	return policy.Load(c)
}

func load(t testing.TB, text string) (*policy.Policy, error) {
	t.Helper()
	return loadFiles(t, map[string]string{"postern.hcl": text})
}

func mustLoad(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func request(t testing.TB, text string) policy.Request {
	t.Helper()
	q, err := policy.ParseRequest(text)
	if err != nil {
		t.Fatal(err)
	}
	return q
}

func clientNamed(p *policy.Policy, name string) *policy.Client {
	for _, c := range p.Clients() {
		if c.Name == name {
			return c
		}
	}
	return nil
}
