package changeset

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o644))
		must(t, os.Chmod(path, 0o644))
	}
}

// The first release wrote the manifests in testdata/v1. Every later one must be able to apply them.
func TestASetOfFormat1IsApplied(t *testing.T) {
	for _, test := range []struct {
		manifest, dir string
		host, held    map[string]string
		deleted       string
	}{
		{
			"review.json", "20270103T014343.061875Z-o3v54oox",
			map[string]string{"edited": "old\n", "gone": "x\n"},
			map[string]string{"edited": "new\n", "dir/a b": "made\n"},
			"gone",
		},
		{
			"protection.json", "20270103T014343.197729Z-nijh6yc3",
			map[string]string{".vscode/tasks.json": "{}\n"},
			map[string]string{".vscode/tasks.json": "{\"x\":1}\n", ".mcp.json": "{}\n"},
			"",
		},
	} {
		t.Run(test.manifest, func(t *testing.T) {
			state, workspace := t.TempDir(), t.TempDir()
			manifest, err := os.ReadFile(filepath.Join("testdata/v1", test.manifest))
			must(t, err)
			dir := filepath.Join(state, "held", test.dir)
			writeFiles(t, dir, map[string]string{"set.json": strings.ReplaceAll(string(manifest), "/WORKSPACE", workspace)})
			writeFiles(t, filepath.Join(dir, "0/upper"), test.held)
			writeFiles(t, workspace, test.host)

			name, err := Find(state, "")
			must(t, err)
			set, err := name.Open()
			must(t, err)
			defer set.Close()
			changes, err := set.Pending(nil)
			must(t, err)
			if conflicts := set.Conflicts(changes); conflicts != nil {
				t.Fatalf("conflicts: %v", paths(conflicts))
			}
			must(t, set.Apply(changes))
			for name, want := range test.held {
				if got, err := os.ReadFile(filepath.Join(workspace, name)); string(got) != want {
					t.Errorf("%s: got %q, %v; want %q", name, got, err, want)
				}
			}
			if _, err := os.Lstat(filepath.Join(workspace, test.deleted)); test.deleted != "" && err == nil {
				t.Errorf("%s was not deleted", test.deleted)
			}
			if left, _ := List(state); left != nil {
				t.Errorf("still held: %v", left)
			}
		})
	}
}
