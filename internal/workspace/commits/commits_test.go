package commits

import (
	"maps"
	"strings"
	"testing"
)

func TestRefsLeaveOutWhatCouldSteerAPathOrACommand(t *testing.T) {
	id, other := strings.Repeat("a", 40), strings.Repeat("b", 40)
	packed := "# pack-refs with: peeled\n"
	for _, name := range []string{"refs/heads/packed", "refs/heads/both", "refs/../config", "refs/heads/../../hooks/x", "config", "refs/heads/a.lock", "refs//a", "refs/heads/\x1b"} {
		packed += id + " " + name + "\n^" + other + "\n"
	}
	s := state{
		packedRefs: packed, "HEAD": "ref: refs/heads/both\n", "refs/heads/both": other + "\n",
		"refs/heads/option": "--output=x\n", "refs/heads/pointer": "ref: ../config\n", stashLog: id,
	}
	want := refs{"HEAD": "ref: refs/heads/both", "refs/heads/packed": id, "refs/heads/both": other}
	if got := s.refs(); !maps.Equal(got, want) || got.head() != other {
		t.Errorf("got %v, want %v", got, want)
	}
	if s["refs/heads/\xff"] = "\x00\xff\n"; !maps.Equal(decodeState(s.encode()), s) {
		t.Errorf("a state does not survive encoding: %q", s.encode())
	}
}

func TestMergeTrees(t *testing.T) {
	was := tree{"same": "0", "ours": "0", "theirs": "0", "deleted": "0", "both": "0"}
	ours := tree{"same": "1", "ours": "1", "theirs": "0", "deleted": "0", "both": "1"}
	theirs := tree{"same": "1", "ours": "0", "theirs": "2", "new": "2", "both": "2"}
	for runWins, both := range map[bool]string{false: "1", true: "2"} {
		got, ok := mergeTrees(was, ours, theirs, func(path string) bool {
			if path != "both" {
				t.Errorf("%s is no conflict", path)
			}
			return runWins
		})
		if want := (tree{"same": "1", "ours": "1", "theirs": "2", "new": "2", "both": both}); !ok || !maps.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, ok, want)
		}
	}
	if _, ok := mergeTrees(was, ours, theirs, nil); ok {
		t.Error("a conflict that nobody settles is ok")
	}
	if _, ok := mergeTrees(nil, tree{"a": "1"}, tree{"a/b/c": "2"}, func(string) bool { return true }); ok {
		t.Error("a file in the place of a directory is ok")
	}
}

func TestDeletingAPackedTagTakesItsPeeledLineAlong(t *testing.T) {
	id := strings.Repeat("a", 40)
	kept := "# pack-refs with: peeled\n" + id + " refs/tags/a\n^" + id + "\n"
	found := state{packedRefs: kept + id + " refs/tags/b\n^" + id + "\n"}
	m := &merge{found: found, ours: found.refs(), refs: refs{"refs/tags/a": id}}
	if got := string(m.packedLessDeleted()); got != kept {
		t.Errorf("got %q, want %q", got, kept)
	}
}
