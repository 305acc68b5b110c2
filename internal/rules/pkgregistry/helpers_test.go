package pkgregistry

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

// password stands wherever a secret can. No preset, error or stored file may have it.
const password = "hunter2-made-up"

// A home is a made-up user, with scripts for tools and a workspace at ~/app.
type home struct {
	*testing.T
	User
	writable []string
}

// Each script notes its run in ~/runs, and answers as the real tool would.
var tools = map[string]string{
	"npm": `case $3 in globalconfig) echo "${npm_config_prefix:-$HOME}/etc/npmrc";; *) echo https://default.test/;; esac`,
	"go": `GOPROXY=${GOPROXY:-https://default.test,direct} GOSUMDB=${GOSUMDB:-sum.test}
		[ ! -f "$GOENV" ] || . "$GOENV"
		printf '{"GOPROXY": "%s", "GOSUMDB": "%s", "GOPRIVATE": "%s"}' "$GOPROXY" "$GOSUMDB" "$GOPRIVATE"`,
	"apt-config": `echo "list='$HOME/apt/sources.list'"; echo "parts='$HOME/apt/sources.list.d/'"`,
}

func newHome(t *testing.T) *home {
	dir := t.TempDir()
	h := &home{t, User{Home: dir, StateDir: dir + "/state/postern", Environ: []string{"PATH=" + dir + "/bin"}}, []string{dir + "/app"}}
	for name, script := range tools {
		h.tool("bin/"+name, script)
	}
	return h
}

func (h *home) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *home) write(name, text string) {
	path := filepath.Join(h.Home, name)
	h.must(os.MkdirAll(filepath.Dir(path), 0o700))
	h.must(os.WriteFile(path, []byte(strings.NewReplacer("SECRET", password, "~", h.Home).Replace(text)), 0o700))
}

func (h *home) tool(name, script string) {
	h.write(name, "#!/bin/sh\necho \"$0 in $PWD\" >>~/runs\n"+script+"\n")
}

// runs returns the tools' runs since it was last called.
func (h *home) runs() string {
	text, _ := os.ReadFile(h.Home + "/runs")
	os.Remove(h.Home + "/runs")
	return strings.ReplaceAll(string(text), h.Home, "~")
}

func (h *home) setenv(entries ...string) {
	for _, entry := range entries {
		h.Environ = append(h.Environ, strings.NewReplacer("SECRET", password, "~", h.Home).Replace(entry))
	}
}

// load returns a tool's preset as text and as a policy, having looked for the password in all that it made.
func (h *home) load(name string) (text string, pol *policy.Policy, err error) {
	h.Helper()
	tool := Tools[slices.IndexFunc(Tools, func(t Tool) bool { return t.Name == name })]
	if text, err = tool.Preset(h.User, h.writable); err == nil {
		var mistake error
		pol, mistake = policy.Load(policy.Config{Use: []string{name}, Home: h.Home, Preset: func(string, []string) (string, error) { return text, nil }})
		h.must(mistake)
	} else {
		text = err.Error()
	}
	if made := text + h.stored("state"); strings.Contains(made, password) {
		h.Errorf("the password is in:\n%s", made)
	}
	return text, pol, err
}

// stored returns the text of every file below dir.
func (h *home) stored(dir string) string {
	var b strings.Builder
	_ = filepath.WalkDir(filepath.Join(h.Home, dir), func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path)
		b.Write(data)
		return nil
	})
	return b.String()
}

// expect checks a preset against lines of these forms:
//
//	allow REQUEST [with SOURCE]   with no SOURCE, it gets no secret
//	deny REQUEST
//	says TEXT                     in the preset
//	inside TEXT                   in a shared file
//	error TEXT
func (h *home) expect(name, lines string) {
	h.Helper()
	text, pol, err := h.load(name)
	if (err != nil) != strings.HasPrefix(lines, "error ") {
		h.Fatalf("want %s\ngot %s", lines, text)
	}
	for line := range strings.Lines(lines) {
		verb, want, _ := strings.Cut(strings.TrimSpace(line), " ")
		got := text
		switch verb {
		case "inside":
			got = h.stored("state/postern-shared")
		case "allow", "deny":
			request, source, _ := strings.Cut(want, " with ")
			q, err := policy.ParseRequest(request)
			h.must(err)
			d := pol.Explain(q)
			got, want = string(d.Verdict), verb+source
			for _, c := range d.Credentials {
				got += strings.ReplaceAll(c.Secret.String(), h.Home, "~")
			}
			got, want = "<"+got+">", "<"+want+">"
		}
		if !strings.Contains(got, want) {
			h.Errorf("want %s\ngot %s\nfrom %s", strings.TrimSpace(line), got, text)
		}
	}
}

// A settingsCase is some files and variables, and what must come of them.
type settingsCase struct {
	name  string
	files map[string]string
	env   []string
	want  string
}

func runCases(t *testing.T, tool string, cases []settingsCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			h := newHome(t)
			for name, text := range c.files {
				if strings.HasPrefix(name, "bin/") {
					h.tool(name, text)
				} else {
					h.write(name, text)
				}
			}
			h.setenv(c.env...)
			h.expect(tool, c.want)
			h.expect(tool, c.want) // from the cache
		})
	}
}
