package pkgregistry

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheToolIsAskedOnlyAfterAChange(t *testing.T) {
	h := newHome(t)
	damage := func(change func(string) string) func() {
		return func() {
			paths, _ := filepath.Glob(h.StateDir + "/presets/*")
			h.must(os.WriteFile(paths[0], []byte(change(h.stored("state/postern/presets"))), 0o600))
		}
	}
	for _, step := range []struct {
		name   string
		change func()
		host   string
	}{
		{"the first use", func() {}, "default.test"},
		{"a variable", func() { h.setenv("GOPROXY=https://a.test") }, "a.test"},
		{"a new file", func() { h.write(".config/go/env", "GOPROXY=https://b.test") }, "b.test"},
		{"an edit", func() { h.write(".config/go/env", "GOPROXY=https://cc.test") }, "cc.test"},
		{"a deleted file", func() { h.must(os.Remove(h.Home + "/.config/go/env")) }, "a.test"},
		{"another tool", func() { h.tool("bin/go", `echo '{"GOPROXY": "https://d.test"}'`) }, "d.test"},
		{"an altered cache", damage(func(s string) string { return strings.ReplaceAll(s, "d.test", "e.test") }), "d.test"},
		{"an empty cache", damage(func(string) string { return "" }), "d.test"},
		{"another version's cache", damage(func(s string) string { return "v0" + s[2:] }), "d.test"},
	} {
		step.change()
		for _, want := range []string{"~/bin/go in /\n", ""} {
			h.expect("go", "allow https://"+step.host+"/x")
			if got := h.runs(); got != want {
				t.Errorf("after %s, the runs are %q, want %q", step.name, got, want)
			}
		}
	}
}

func TestNoProgramComesFromTheWorkspace(t *testing.T) {
	for _, writable := range []bool{true, false} {
		h := newHome(t)
		if !writable {
			h.writable = nil
		}
		h.tool("app/bin/npm", tools["npm"])
		h.tool("app/bin/helper", "")
		h.tool("app/node", "")
		h.tool("bin/node", "")
		h.tool("bin/npm", "node; helper\n"+tools["npm"])
		h.must(os.Mkdir(h.Home+"/linked", 0o700))
		h.must(os.Symlink("../app/node", h.Home+"/linked/node"))
		for _, path := range []string{"PATH=~/app/bin:~/bin", "PATH=~/linked:~/bin", "PATH=~/bin:~/app/bin"} {
			h.setenv(path)
			h.must(os.RemoveAll(h.StateDir))
			h.expect("npm", "allow https://default.test/a")
			runs := h.runs()
			if fromWorkspace := strings.Contains(runs, "~/app/") || strings.Contains(runs, "~/linked/"); fromWorkspace == writable {
				t.Errorf("with %s, and the workspace writable: %v, the runs are\n%s", path, writable, runs)
			}
		}
	}
}

func TestAToolGetsOnlyTheVariablesThatItNeeds(t *testing.T) {
	h := newHome(t)
	h.tool("bin/npm", `export -p >~/seen; `+tools["npm"])
	h.setenv("NODE_OPTIONS=--require=~/app/x.js", "VOLTA_HOME=~/app/volta", "ASDF_DATA_DIR=~/asdf", "TOKEN=SECRET")
	h.expect("npm", "allow https://default.test/a")
	if seen := h.stored("seen"); strings.Contains(seen, "/app/") || strings.Contains(seen, password) || !strings.Contains(seen, "/asdf") {
		t.Errorf("npm got\n%s", seen)
	}
}

func TestSettingsThatLeadIntoTheWorkspaceAreRefused(t *testing.T) {
	for tool, file := range map[string]string{"npm": ".npmrc", "go": ".config/go/env"} {
		h := newHome(t)
		h.write(".config/go/other", "")
		h.write("app/settings", "")
		h.must(os.Symlink(h.Home+"/app/settings", filepath.Join(h.Home, file)))
		h.expect(tool, "error the sandbox can change ~/"+file)
		h.writable = nil
		h.expect(tool, "allow https://default.test/a")
	}
}

func TestNpmIsNeededOnlyForItsDefaults(t *testing.T) {
	h := newHome(t)
	h.setenv("PATH=~/nowhere")
	h.expect("npm", "error npm is not on PATH")
	h.write(".npmrc", "registry=https://a.test")
	h.expect("npm", "allow https://a.test/a")
}
