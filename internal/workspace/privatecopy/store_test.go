//go:build linux

package privatecopy

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/workspace/changeset"
)

// A pair is a place on the host and its copy. Names that start with "open" are not protected, and the text "vetted" is vetted.
type pair struct {
	rapid.TB
	*Copy
	host, own string
}

func newPair(t rapid.TB, dir string, kind Kind) pair {
	root := filepath.Join(dir, "work")
	s := &Store{State: filepath.Join(dir, "state"), Run: "run", Roots: []string{root}, Rules: Rules{
		IsHidden:    func(changeset.Place) bool { return false },
		IsBulky:     func(changeset.Place) bool { return false },
		IsGitBusy:   func(changeset.Place) bool { return false },
		IsProtected: func(p changeset.Place, _ bool) bool { return !strings.Contains(string(p.Path), "/open") },
		IsVetted:    func(_ changeset.Place, _, own changeset.Version) bool { return string(own.Data) == "vetted" },
		IsHarmless:  func(_ changeset.Place, s gitconfig.Setting) bool { return s.Inert() },
		Report:      func(Notice) {},
	}}
	p := pair{TB: t, host: filepath.Join(root, "top")}
	p.must(errors.Join(os.MkdirAll(root, 0o755), s.Open()))
	fd, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	p.must(err)
	p.Copy = s.Copy(fd, changeset.Place{Path: "top"}, kind, nil)
	p.own = filepath.Join(Dir(s.State), p.ownPath("."))
	return p
}

func (p pair) close() {
	p.store.Close()
	unix.Close(int(p.Copy.host))
}

func (p pair) must(err error) {
	if p.Helper(); err != nil {
		p.Fatal(err)
	}
}

// write removes the file if text is empty.
func (p pair) write(path, text string) {
	if text == "" {
		os.Remove(path)
		return
	}
	p.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
}

func (p pair) sync(mode Mode) {
	p.Helper()
	_, err := p.Sync(mode)
	p.must(err)
}

func files(top string) map[string]string {
	found := map[string]string{}
	_ = filepath.WalkDir(top, func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			text, _ := os.ReadFile(path)
			found[strings.TrimPrefix(path[len(top):], "/")] = string(text)
		}
		return nil
	})
	return found
}

// held returns the content of every change in every set.
func (p pair) held() (texts []string) {
	names, err := changeset.List(p.store.State)
	p.must(err)
	for _, name := range names {
		set, err := name.Open()
		p.must(err)
		for _, c := range set.Changes {
			content, err := set.OpenNew(c)
			p.must(err)
			text, _ := io.ReadAll(content)
			texts = append(texts, string(text))
			content.Close()
		}
		set.Close()
	}
	return texts
}

func TestTheHostKeepsItsFilesAndNothingOfTheSandboxsIsLost(t *testing.T) {
	top := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(top, "")
		p := newPair(t, dir, Directory)
		defer p.close()
		p.must(errors.Join(err, os.Mkdir(p.host, 0o755)))
		p.sync(Hold)
		want, count := map[string]string{}, 0
		for range rapid.IntRange(1, 6).Draw(t, "rounds") {
			written := map[string]string{}
			for range rapid.IntRange(1, 4).Draw(t, "writes") {
				count++
				name, text := rapid.SampledFrom([]string{"a", "b", "d/e"}).Draw(t, "name"), strings.Repeat("x", count)
				if rapid.Bool().Draw(t, "removes") {
					text = ""
				}
				if rapid.Bool().Draw(t, "by the host") {
					p.write(filepath.Join(p.host, name), text)
					want[name] = text
				} else {
					p.write(filepath.Join(p.own, name), text)
					written[name] = text
				}
			}
			p.sync(rapid.SampledFrom([]Mode{Hold, Finish}).Draw(t, "mode"))
			maps.DeleteFunc(want, func(_, text string) bool { return text == "" })
			if got := files(p.host); !maps.Equal(got, want) {
				t.Fatalf("the host has %q, want %q", got, want)
			}
			kept := p.held()
			for name, text := range written {
				if text != "" && !slices.Contains(kept, text) {
					t.Fatalf("the sandbox's %s is not held: %q", name, kept)
				}
			}
			for name, text := range files(p.own) {
				if text != want[name] && !slices.Contains(kept, text) {
					t.Fatalf("the sandbox's %s is neither the host's nor held", name)
				}
			}
		}
	})
}

func TestWhatLeavesACopy(t *testing.T) {
	for mode, want := range map[Mode]map[string]string{
		Finish: {"a": "vetted", "b": "host", "open": "own"},
		Hold:   {"a": "host", "b": "host"},
		Leave:  {"a": "host", "b": "host"},
	} {
		p := newPair(t, t.TempDir(), Directory)
		p.write(p.host+"/a", "host")
		p.write(p.host+"/b", "host")
		p.sync(Hold)
		for name, text := range map[string]string{"a": "vetted", "b": "own", "open": "own"} {
			p.write(filepath.Join(p.own, name), text)
		}
		if p.sync(mode); !maps.Equal(files(p.host), want) {
			t.Errorf("mode %d: the host has %q", mode, files(p.host))
		}
		p.close()
	}
}

func TestNoLinkIsFollowedOnTheHost(t *testing.T) {
	p := newPair(t, t.TempDir(), Directory)
	defer p.close()
	p.write(p.host+"/hooks/a", "host")
	p.must(os.Symlink("hooks", p.host+"/open"))
	p.sync(Hold)
	p.must(os.Remove(p.own + "/open"))
	p.write(p.own+"/open/a", "own")
	p.store.IsProtected = func(_ changeset.Place, isLink bool) bool { return isLink }
	if p.sync(Finish); files(p.host)["hooks/a"] != "host" || !slices.Contains(p.held(), "own") {
		t.Errorf("the host has %q, and %q is held", files(p.host), p.held())
	}
}

func TestAMountedFileKeepsItsInodeOnBothSides(t *testing.T) {
	p := newPair(t, t.TempDir(), File)
	defer p.close()
	p.write(p.host, "a long first text")
	p.sync(Hold)
	host, _ := os.Stat(p.host)
	own, _ := os.Stat(p.own)
	for _, step := range [][2]string{{p.own, "vetted"}, {p.host, "a still longer text"}, {p.host, "short"}, {p.own, "vetted"}} {
		p.write(step[0], step[1])
		p.sync(Finish)
		for path, first := range map[string]fs.FileInfo{p.host: host, p.own: own} {
			if now, _ := os.Stat(path); !os.SameFile(now, first) || files(path)[""] != step[1] {
				t.Fatalf("after %q, %s has %q or another inode", step[1], path, files(path))
			}
		}
	}
}

func TestGitsSettingsAreMergedByName(t *testing.T) {
	p := newPair(t, t.TempDir(), GitConfig)
	defer p.close()
	const start = "# mine\n[core]\n\thooksPath = ci\n"
	p.write(p.host, start)
	p.sync(Hold)
	p.write(p.host, start+"\teditor = vim\n")
	p.write(p.own, "[core]\n\tpager = evil\n[branch \"a\"]\n\tremote = origin\n")
	p.sync(Finish)
	const branch = "[branch \"a\"]\n\tremote = origin\n"
	if got, want := files(p.host)[""], start+"\teditor = vim\n"+branch; got != want {
		t.Errorf("the host has %q, want %q", got, want)
	}
	if got, want := files(p.own)[""], "# mine\n[core]\n\teditor = vim\n\tpager = evil\n"+branch; got != want || !slices.Equal(p.held(), []string{want}) {
		t.Errorf("the copy has %q, and %q is held; want %q", got, p.held(), want)
	}
}

func TestADamagedRecordLosesNeitherSide(t *testing.T) {
	p := newPair(t, t.TempDir(), Directory)
	defer p.close()
	p.write(p.host+"/a", "host")
	p.sync(Hold)
	p.write(p.own+"/a", "own")
	record := filepath.Join(p.own, "../record.json")
	p.write(record, "{")
	if p.sync(Finish); files(p.host)["a"] != "host" || !slices.Contains(p.held(), "own") {
		t.Errorf("the host has %q, and %q is held", files(p.host), p.held())
	}
	p.write(record, `{"v":2}`)
	if _, err := p.Sync(Finish); err == nil || !strings.Contains(err.Error(), "newer postern") {
		t.Errorf("a later format gives %v", err)
	}
}
