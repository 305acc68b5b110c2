package protect

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/platform"
)

// The first release wrote testdata/v1.journal in a run that was then killed. That release
// also wrote journals before it had seen every file, and said so with "surveyed":false.
func TestAJournalOfFormat1IsRecovered(t *testing.T) {
	for _, surveyed := range []bool{true, false} {
		t.Run(fmt.Sprint("surveyed=", surveyed), func(t *testing.T) {
			state, workspace := t.TempDir(), t.TempDir()
			write := func(path, text string) (ctime int64) {
				t.Helper()
				if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
					t.Fatal(err)
				} else if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
					t.Fatal(err)
				}
				stamp, _ := platform.StampOf(path)
				return stamp.Changed
			}
			want := map[string]string{".vscode/tasks.json": "{}\n", ".mcp.json": ""}
			if !surveyed {
				want["deep/.mcp.json"] = "the user's"
				write(filepath.Join(workspace, "deep/.mcp.json"), "the user's")
			}
			time.Sleep(2 * clockTick) // so that the run starts at a later ctime
			started := write(filepath.Join(workspace, ".vscode/tasks.json"), "planted")
			write(filepath.Join(workspace, ".mcp.json"), "planted")
			fixture, err := os.ReadFile("testdata/v1.journal")
			if err != nil {
				t.Fatal(err)
			}
			write(filepath.Join(state, "guard/p6jk3ooq.journal"), strings.NewReplacer(
				"/WORKSPACE", workspace, "1798940632641020742", fmt.Sprint(started), `"surveyed":true`, fmt.Sprintf(`"surveyed":%v`, surveyed),
			).Replace(string(fixture)))

			var moved []string
			if err := Recover(Host{
				State: state, Dir: workspace, Ledger: t.TempDir(), Environ: func() []string { return nil },
				Tell: func(string) {}, Log: func(e audit.Event) { moved = append(moved, e.Path) },
			}); err != nil {
				t.Fatal(err)
			}
			if !slices.Equal(moved, []string{".mcp.json", ".vscode/tasks.json"}) {
				t.Errorf("moved aside: %q", moved)
			}
			for name, text := range want {
				if got, _ := os.ReadFile(filepath.Join(workspace, name)); string(got) != text {
					t.Errorf("%s holds %q, want %q", name, got, text)
				}
			}
		})
	}
}
