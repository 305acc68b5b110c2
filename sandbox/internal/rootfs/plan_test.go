//go:build linux

package rootfs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/sandbox/internal/lockdown"
)

// hostTree creates the files that the tests grant, and returns a function that makes their paths absolute.
func hostTree(t *testing.T) (root string, at func(...string) []string) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"work/sub/a", "work/.env", "docs/public", "docs/secret", "home/key"} {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("../docs", root+"/work/link"); err != nil {
		t.Fatal(err)
	}
	return root, func(names ...string) []string {
		for i := range names {
			names[i] = filepath.Join(root, names[i])
		}
		return names
	}
}

// describe lists a plan's steps and covers below root.
func describe(p Plan, root string) string {
	var lines []string
	add := func(what, path string) {
		if name, ok := strings.CutPrefix(path, root+"/"); ok {
			lines = append(lines, what+" "+name)
		}
	}
	for _, s := range p.Steps {
		what := map[kind]string{bind: "bind", tmpfs: "tmpfs", directory: "mkdir", symlink: "link", file: "file"}[s.Kind]
		if s.Writable {
			what += "+w"
		}
		add(what, s.Path)
	}
	for _, c := range p.Covers {
		add(map[coverKind]string{hide: "hide", protect: "protect", replace: "replace", pin: "pin"}[c.Kind], c.Path)
	}
	return strings.Join(lines, ", ")
}

func TestNewPlan(t *testing.T) {
	root, at := hostTree(t)
	for want, spec := range map[string]Spec{
		"bind docs, bind+w work":                    {Write: at("work"), Read: at("docs", "work/sub")},
		"bind work, bind+w work/sub":                {Write: at("work/sub"), Read: at("work")},
		"tmpfs docs, bind docs/public":              {Read: at("docs"), Hide: at("docs/secret")},
		"bind+w work, hide work/.env":               {Write: at("work"), Hide: at("work/.env"), Protect: at("work/.env")},
		"bind+w work, protect work/missing":         {Write: at("work"), Protect: at("work/missing", "docs/public")},
		"bind+w work, replace work/.env":            {Write: at("work"), Files: map[string][]byte{root + "/work/.env": {1}}},
		"tmpfs+w home, file home/.npmrc":            {Home: root + "/home", Files: map[string][]byte{root + "/home/.npmrc": {1}}},
		"tmpfs work, bind+w work/sub, file work/hi": {Write: at("work/sub"), Fence: Fence{Dir: root + "/work", NotePath: root + "/work/hi"}},
	} {
		if plan, err := NewPlan(spec); err != nil || describe(plan, root) != want {
			t.Errorf("got %q, %v; want %q", describe(plan, root), err, want)
		}
	}
}

func TestBothBackEndsRefuseUnsafeGrants(t *testing.T) {
	root, at := hostTree(t)
	for want, spec := range map[string]Spec{
		"does not exist":                     {Read: at("missing")},
		"holds the home directory":           {Read: []string{root}, Home: root + "/home"},
		"the sandbox has its own":            {Read: []string{"/proc"}},
		"a link that the sandbox can change": {Write: at("work"), Read: at("work/link")},
		"would hide it too":                  {Write: at("work/sub"), Hide: at("work")},
	} {
		_, planErr := NewPlan(spec)
		_, viewErr := NewView(spec)
		for _, err := range []error{planErr, viewErr} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestAViewGrantsAroundAHiddenFile(t *testing.T) {
	root, at := hostTree(t)
	view, err := NewView(Spec{Write: at("work"), Read: at("docs"), Hide: at("docs/secret")})
	got := slices.DeleteFunc(view.Grants, func(g lockdown.Grant) bool { return !fspath.Within(g.Path, root) })
	want := []lockdown.Grant{
		{Path: root + "/work", Access: lockdown.Write},
		{Path: root + "/docs", Access: lockdown.List},
		{Path: root + "/docs/public", Access: lockdown.Read},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
