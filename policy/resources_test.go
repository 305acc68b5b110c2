package policy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/policy"
)

func TestStrictestResourcesWin(t *testing.T) {
	p, err := loadFiles(t, map[string]string{
		"user.hcl":    "resources {\nmemory = \"1GiB\"\nprocesses = 512\n}",
		"postern.hcl": "resources {\nmemory = \"4 gb\"\nprocesses = 64\ntime = \"1h30m\"\n}\nresources {}",
	})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := p.Settings().Resources, (policy.Resources{Memory: 1 << 30, Processes: 64, Time: 90 * time.Minute}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestMistakesInResources(t *testing.T) {
	for setting, want := range map[string]string{
		`memory = 4096`: "and a unit", `memory = "4096"`: "and a unit", `memory = "4G"`: `"4GiB"`, `memory = "1.5GiB"`: "whole number",
		`memory = "512KB"`: "at least 4MiB", `memory = "0GB"`: "and a unit", `memory = ""`: "empty",
		`processes = 0`: "from 1", `processes = "512"`: "without quotes", `processes = 1.5`: "whole number", `processes = 1e30`: "from 1",
		`time = 60`: "and a unit", `time = "0s"`: "and a unit", `time = "2 hours"`: `"2h"`, `process = 1`: `did you mean "processes"`,
	} {
		if _, err := load(t, "resources { "+setting+" }"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", setting, err, want)
		}
	}
}

func TestOnlyTheAdminSettlesArguments(t *testing.T) {
	for first, wantLeftOut := range map[policy.Layer]bool{policy.User: true, policy.Admin: false} {
		c := policy.Config{Workspace: t.TempDir()}
		for i, text := range []string{"audit { arguments = true }", "audit { arguments = false }"} {
			f := policy.File{Layer: []policy.Layer{first, policy.Project}[i], Path: filepath.Join(t.TempDir(), "policy.hcl")}
			if err := os.WriteFile(f.Path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			c.Files = append(c.Files, f)
		}
		if p, err := policy.Load(c); err != nil || p.Recording().NoArguments != wantLeftOut {
			t.Errorf("after the %s layer: want NoArguments to be %v; error %v", first, wantLeftOut, err)
		}
	}
}
