package changeset

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestATreeAnswersAsItsRootDoes(t *testing.T) {
	outside := t.TempDir()
	tree, err := openTree(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer tree.Close()
	// This is longer than the kernel takes in one call.
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 25)
	if err := errors.Join(
		os.WriteFile(filepath.Join(outside, "file"), nil, 0o600), tree.MkdirAll(deep, 0o700), tree.WriteFile(deep+"file", nil, 0o600),
		tree.Mkdir("dir", 0o700), tree.WriteFile("dir/file", nil, 0o600), tree.Symlink("dir", "in"), tree.Symlink(outside, "out"),
	); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{".", "dir", "dir/file", "dir/none", "dir/file/below", "in", "in/file", "out", "out/file", "../file", deep + "file"} {
		got, gotErr := tree.Lstat(name)
		want, wantErr := tree.Root.Lstat(name)
		if (gotErr == nil) != (wantErr == nil) || isAbsent(gotErr) != isAbsent(wantErr) || gotErr == nil && !os.SameFile(got, want) {
			t.Errorf("Lstat of %.20s: got %v, want %v", name, gotErr, wantErr)
		}
		f, gotErr := tree.openToRead(Path(name), 0)
		other, wantErr := tree.Open(name)
		if (gotErr == nil) != (wantErr == nil) {
			t.Errorf("opening %.20s: got %v, want %v", name, gotErr, wantErr)
		}
		f.Close()
		other.Close()
		if got := tree.isPlainDir(Path(name)); got != (name == "." || name == "dir") {
			t.Errorf("isPlainDir of %.20s is %v", name, got)
		}
	}
}

func TestChoosingByPath(t *testing.T) {
	s := &Set{manifest: manifest{Roots: []string{"/app"}}}
	for _, path := range []Path{"ab", "a.txt", "a/b/c", "a", "a/b", "a-b", "a/c"} {
		s.Changes = append(s.Changes, Change{Place: Place{Path: path}})
	}
	sortChanges(s.Changes)
	for paths, want := range map[string][]Path{
		"/":                     {"a", "a/b", "a/b/c", "a/c", "a-b", "a.txt", "ab"},
		"/app/a":                {"a", "a/b", "a/b/c", "a/c"},
		"/app/ab /app/a/b/c":    {"a/b/c", "ab"},
		"/app/a/b /app/a/b/c":   {"a/b", "a/b/c"},
		"/app/a/b /app/a/other": nil,
	} {
		chosen, err := s.choose(strings.Fields(paths))
		if (err != nil) != (want == nil) || !slices.EqualFunc(chosen, want, func(c Change, p Path) bool { return c.Path == p }) {
			t.Errorf("%s: got %v, %v", paths, chosen, err)
		}
	}
}
