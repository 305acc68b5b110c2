package gitdir

import (
	"os"
	"os/exec"
	"path/filepath"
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

const trackedFiles = `
	mkdir -p 'app/[id]' app/i conf/.env.d "$(printf %0200d 1)"
	touch .env.example .env.test '.env.*' 'app/[id]/.env' conf/.env.d/a "$(printf %0200d 1)/x" zebra
	git add .; git commit -qm first; `

func TestStaged(t *testing.T) {
	for name, script := range map[string]string{
		"version 2": "git init -q w; cd w;" + trackedFiles,
		"version 3": "git init -q w; cd w;" + trackedFiles + "git update-index --skip-worktree .env.example",
		"version 4": "git init -q w; cd w;" + trackedFiles + "git update-index --index-version 4",
		"split":     "git init -q w; cd w;" + trackedFiles + "git update-index --split-index; touch new; git add new",
		"SHA-256":   "git init -q --object-format=sha256 w; cd w;" + trackedFiles,
		"worktree":  "git init -q main; cd main;" + trackedFiles + "git worktree add -q ../w",
	} {
		repo, err := Claimed(filepath.Join(project(t, script), "w"))
		if err != nil {
			t.Fatal(err)
		}
		staged := repo.Staged(func(path string) bool { return filepath.Base(path) == ".env" })
		if (staged == nil) != (name == "split") || staged != nil && (len(staged) != 1 || !staged["app/[id]/.env"].Is(nil)) {
			t.Errorf("%s: got %v", name, staged)
		}
	}
}

func TestACutIndexIsNoticed(t *testing.T) {
	for _, version := range []string{"2", "4"} {
		root := project(t, "git init -q;"+trackedFiles+"git update-index --index-version "+version)
		data, err := os.ReadFile(filepath.Join(root, ".git", "index"))
		if err != nil {
			t.Fatal(err)
		}
		for size := range data {
			last := ""
			if _, err := ReadIndex(data[:size], 20, func(path string, _, _ []byte) { last = path }); err == nil && last != "zebra" {
				t.Errorf("version %s, cut at %d: no error, and the last path is %q", version, size, last)
			}
		}
	}
}
