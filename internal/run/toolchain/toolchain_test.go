//go:build linux

package toolchain

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/workspace/project"
)

func TestFind(t *testing.T) {
	for _, c := range []struct {
		name, path string
		files      []string // "a -> b" is a link; all are relative to the home
		read, hide []string
	}{
		{
			name: "libraries come along, and credentials do not", path: ".cargo/bin",
			files: []string{".cargo/bin/cargo", ".cargo/lib/a", ".cargo/credentials.toml"}, read: []string{".cargo/bin", ".cargo/lib"},
		},
		{
			name: "a secret among the programs is hidden", path: "bin",
			files: []string{"bin/tool", "bin/.ssh/id"}, read: []string{"bin"}, hide: []string{"bin/.ssh"},
		},
		{
			name:  "a version manager's store need not be on PATH",
			files: []string{".nvm/versions/node/v1/etc/npmrc", ".nvm/.git/config"}, read: []string{".nvm/versions"}, hide: []string{".nvm/versions/node/v1/etc/npmrc"},
		},
		{name: "a link outside the workspace is followed", path: "link", files: []string{"private/tool", "link -> private"}, read: []string{"link"}},
		{name: "a link in the workspace is not", path: "work/link", files: []string{"private/tool", "work/link -> private"}},
		{name: "the home itself is never shown", path: ".", files: []string{"tool"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			home := t.TempDir()
			in := func(names ...string) (paths []string) {
				for _, name := range names {
					paths = append(paths, filepath.Join(home, name))
				}
				return paths
			}
			for _, file := range c.files {
				name, target, isLink := strings.Cut(file, " -> ")
				err := os.MkdirAll(filepath.Dir(in(name)[0]), 0o700)
				if isLink {
					err = errors.Join(err, os.Symlink(in(target)[0], in(name)[0]))
				} else {
					err = errors.Join(err, os.WriteFile(in(name)[0], nil, 0o700))
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			p := &project.Project{Home: home, Root: home + "/work", StateDir: home + "/state"}
			plan, err := Find(provision.Host{Project: p, Writable: []string{p.Root}, Environ: []string{"PATH=" + in(c.path)[0]}, Mask: strings.Clone})
			if err != nil || !slices.Equal(plan.Read, in(c.read...)) || !slices.Equal(plan.Hide, in(c.hide...)) {
				t.Errorf("shown %q and hidden %q (%v); want %q and %q", plan.Read, plan.Hide, err, c.read, c.hide)
			}
		})
	}
}

func TestMiseToolsKeepsOnlyVersions(t *testing.T) {
	for config, want := range map[string]string{
		"[tools]\nnode = \"22\" # current":                          "node = \"22\"\n",
		"[tools]\npython = ['3.12', '3.11']":                        "python = ['3.12', '3.11']\n",
		"[tools]\ngo = { version = \"1.25\", token = \"made-up\" }": "go = \"1.25\"\n",
		"[tools]\nx = \"https://user:made-up@example.test/x\"":      "",
		"[env]\nTOKEN = \"made-up\"":                                "",
	} {
		if got := string(miseTools(config)); got != "[tools]\n"+want {
			t.Errorf("%q: got %q, want %q", config, got, want)
		}
	}
}
