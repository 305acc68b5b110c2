package protect

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/workspace/changeset"
)

// A walker is a Guard whose passes the test runs itself.
type walker struct {
	*Guard
	t      *testing.T
	events []string
}

// newWalker surveys a workspace that has the given files.
func newWalker(t *testing.T, files ...string) *walker {
	w := &walker{t: t, Guard: &Guard{journal: journal{Scope: Scope{Run: "run", Roots: []string{t.TempDir()}}}}}
	for _, name := range files {
		w.write(name)
	}
	time.Sleep(2 * clockTick) // so that the run starts at a later ctime
	var err error
	w.Guard, err = Begin(w.Scope, Host{State: t.TempDir(), Record: true, Log: func(e audit.Event) { w.events = append(w.events, string(e.Change)+" "+e.Path) }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Abandon)
	time.Sleep(2 * clockTick)
	return w
}

func (w *walker) path(name string) string { return filepath.Join(w.Roots[0], name) }

// write does nothing if a file is in the way.
func (w *walker) write(name string) {
	_ = os.MkdirAll(filepath.Dir(w.path(name)), 0o755)
	_ = os.WriteFile(w.path(name), []byte("text"), 0o644)
}

func (w *walker) startWatching() {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { unix.Close(fd) })
	w.phase, w.watcher = following, newWatcher(fd)
	w.sweepUnwatched()
}

func (w *walker) takeEvents() {
	buf := make([]byte, 1<<20)
	n, _ := unix.Read(w.watcher.fd, buf)
	w.watcher.take(buf[:max(n, 0)])
}

func (w *walker) end() {
	w.phase, w.watcher = ending, nil
	if err := w.sweepAll(); err != nil {
		w.t.Fatal(err)
	}
}

func (w *walker) wantEvents(want ...string) {
	w.t.Helper()
	if slices.Sort(w.events); !slices.Equal(w.events, want) {
		w.t.Errorf("logged %q, want %q", w.events, want)
	}
	w.events = nil
}

func TestTheEndFindsChangesInAWideTree(t *testing.T) {
	var files []string
	for n := range 4 * dirsPerWorker {
		files = append(files, fmt.Sprintf("d%d/deep/file", n))
	}
	w := newWalker(t, files...)
	w.write("d7/deep/file") // this leaves the directory's ctime as it is
	w.write("d9/deep/.mcp.json")
	w.write("d11/.vscode/tasks.json")
	os.RemoveAll(w.path("d99"))
	w.end()
	w.wantEvents("created d11/.vscode/tasks.json", "created d9/deep/.mcp.json", "deleted d99/deep/file", "modified d7/deep/file")
	if len(w.suspects) != 2 {
		t.Errorf("the suspects are %v, want the two protected files", w.suspects)
	}
}

func TestAnEventHasOnlyItsOwnNameRead(t *testing.T) {
	w := newWalker(t, "data/.env", "data/a", "data/b", "data/log")
	w.startWatching()
	w.write("data/log")
	w.write("data/new")
	w.takeEvents()
	data := changeset.Place{Path: "data"}
	l := w.list(visit{walkDir: w.dirs[data].walkDir, names: w.watcher.dirty[data]}, w.dirs[data])
	if got := slices.Sorted(maps.Keys(l.entries)); !slices.Equal(got, []string{".env", "log", "new"}) {
		t.Errorf("read %q", got)
	}
	w.sweepDirty()
	w.wantEvents("created data/new", "modified data/log")
	w.write("data/log")
	w.end()
	w.wantEvents()
}

func TestThePolicysPatternsAreNoticedAtAnyDepth(t *testing.T) {
	w := newWalker(t, "a/file")
	w.protects = w.matchers([][]string{{"Makefile", "/scripts/"}})
	for _, name := range []string{"a/b/Makefile", "scripts/deep/run", "a/scripts/run", "a/Makefile.txt"} {
		w.write(name)
	}
	w.end()
	want := []changeset.Place{{Path: "a/b/Makefile"}, {Path: "scripts/deep/run"}}
	if got := slices.SortedFunc(maps.Keys(w.suspects), comparePlaces); !slices.Equal(got, want) {
		t.Errorf("the suspects are %v, want %v", got, want)
	}
}

func TestANewHeadMakesTheFilesBesideItGits(t *testing.T) {
	w := newWalker(t, "bare/config", "bare/hooks/pre-push")
	w.startWatching()
	if len(w.suspects) > 0 {
		t.Fatalf("the suspects are %v before there is a HEAD", w.suspects)
	}
	w.write("bare/HEAD")
	w.takeEvents()
	w.sweepDirty()
	if w.suspects[changeset.Place{Path: "bare/config"}].what != gitSettings || w.suspects[changeset.Place{Path: "bare/hooks/pre-push"}].what != gitHook {
		t.Errorf("the suspects are %v", w.suspects)
	}
}

// After each pass, the log's events add up to the files on the disk, and each protected file and secret has been noticed.
func TestPassesKeepUpWithRandomChanges(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		name := func() (path string) {
			for range 1 + random.IntN(3) {
				path = filepath.Join(path, []string{"a", "b", "c", ".husky", ".env", "mise.toml"}[random.IntN(6)])
			}
			return path
		}
		w := newWalker(t, "a/a", "b/c/a", "c")
		logged := map[string]bool{"a/a": true, "b/c/a": true, "c": true}
		w.startWatching()
		for pass := range 40 {
			for range 1 + random.IntN(6) {
				switch random.IntN(4) {
				case 0:
					os.RemoveAll(w.path(name()))
				case 1:
					_ = os.Rename(w.path(name()), w.path(name()))
				default:
					w.write(name())
				}
			}
			w.takeEvents()
			w.sweepDirty()
			for _, event := range w.events {
				change, path, _ := strings.Cut(event, " ")
				if logged[path] == (change == "created") {
					t.Fatalf("seed %d, pass %d: %s does not follow from the earlier events", seed, pass, event)
				} else if logged[path] = true; change == "deleted" {
					delete(logged, path)
				}
			}
			w.events = nil
			onDisk := map[string]bool{}
			_ = fs.WalkDir(os.DirFS(w.Roots[0]), ".", func(path string, e fs.DirEntry, _ error) error {
				if p := (changeset.Place{Path: changeset.Path(path)}); !e.IsDir() {
					onDisk[path] = true
					if w.suspects[p].what != ByDefault(path) || e.Name() == ".env" && !w.unjudged[p] {
						t.Errorf("seed %d, pass %d: %s has not been noticed", seed, pass, path)
					}
				}
				return nil
			})
			if !maps.Equal(logged, onDisk) {
				t.Fatalf("seed %d, pass %d: the log has %v, and the disk %v", seed, pass, logged, onDisk)
			}
		}
	}
}

// The start's time comes from the state directory, which may be on a server whose clock is ahead.
func TestTheEndReadsADirectoryThatWasReadOnlyInPart(t *testing.T) {
	w := newWalker(t, "dir/file")
	w.Started += int64(time.Hour)
	w.startWatching()
	w.write("dir/new")
	w.takeEvents()
	w.write("dir/.mcp.json") // the run ends before this event is read
	w.sweepDirty()
	w.end()
	if w.suspects[changeset.Place{Path: "dir/.mcp.json"}].what == "" {
		t.Errorf("the suspects are %v", w.suspects)
	}
}

func TestADirectoryThatIsMadeAgainIsReadInFull(t *testing.T) {
	w := newWalker(t, "dir/file")
	w.startWatching()
	// The parent has no watch, as when the limit is reached, so nothing reports the new directory.
	maps.DeleteFunc(w.watcher.places, func(_ int32, p changeset.Place) bool { return p.Path == "." })
	os.RemoveAll(w.path("dir"))
	w.write("dir/.env")
	w.takeEvents()
	w.sweepDirty()
	if !w.unjudged[changeset.Place{Path: "dir/.env"}] {
		t.Error("dir/.env has not been noticed")
	}
}
