package changeset

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func paths(changes []Change) (names []string) {
	for _, c := range changes {
		names = append(names, string(c.Path))
	}
	return names
}

func TestMarksStandInForAManifest(t *testing.T) {
	for _, sealed := range []bool{false, true} {
		state := t.TempDir()
		s, err := New(state, "run", Review, []string{t.TempDir()})
		must(t, err)
		must(t, s.Begin())
		for _, name := range []string{"all/a", "all/deep/b", "some/a", "some/b"} {
			path := filepath.Join(s.Upper(0), name)
			must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			must(t, os.WriteFile(path, nil, 0o644))
		}
		if sealed {
			must(t, s.Seal())
		}
		gone := map[Place]Change{}
		for _, name := range []Path{"all", "all/a", "all/deep", "all/deep/b", "some", "some/a"} {
			gone[Place{Path: name}] = Change{}
		}
		s.Changes = []Change{{Place: Place{Path: "some/b"}}}
		must(t, s.markGone(gone))
		if marks := s.goneMarks(); len(marks) != 3 {
			t.Errorf("want one mark each for all, some and some/a; got %v", marks)
		}
		s.Close()

		name, err := Find(state, "")
		must(t, err)
		s, err = name.Open()
		must(t, err)
		must(t, s.save())
		if got := paths(s.Changes); !slices.Equal(got, []string{"some/b"}) || len(s.goneMarks()) > 0 {
			t.Errorf("sealed %v: got %v, and the marks %v", sealed, got, s.goneMarks())
		}
		s.Close()
	}
}

func TestAPinnedFileIsAChangeOnlyIfTheRunAltersIt(t *testing.T) {
	host := t.TempDir()
	s, err := New(t.TempDir(), "run", Review, []string{host})
	must(t, err)
	defer s.Close()
	for _, name := range []Path{"dir/altered", "dir/left"} {
		must(t, s.Pin(Place{Path: name}, strings.NewReader("base"), time.Now()))
	}
	must(t, os.WriteFile(filepath.Join(s.Upper(0), "dir/altered"), []byte("run"), 0o644))
	must(t, s.Seal())
	if got := paths(s.Changes); !slices.Equal(got, []string{"dir/altered"}) || s.Changes[0].Old.Sum != (Version{Type: File, Data: []byte("base")}).Entry().Sum {
		t.Errorf("got %+v", s.Changes)
	}
}
