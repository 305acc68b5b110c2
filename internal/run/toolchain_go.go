package run

import (
	"cmp"
	"go/version"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
)

const maxGoFileSize = 1 << 20

// addDownloadedGo puts first on PATH the toolchain that go would switch to, if
// the host has downloaded it. The module cache around it stays out, and go
// would not switch without that cache's checksums.
func (t *toolchains) addDownloadedGo() {
	program, ok := environ.LookPath(os.Environ(), "go")
	if !ok {
		return
	}
	t.pass("GOTOOLCHAIN")
	program, _ = realPath(program)
	settings := readGoFile(filepath.Join(filepath.Dir(t.project.ConfigDir), "go", "env")) + "\n" + readGoFile(filepath.Join(program, "../../go.env"))
	setting := func(name string) string { return cmp.Or(os.Getenv(name), valueIn(settings, name+"=")) }

	local, _, _ := strings.Cut(readGoFile(filepath.Join(program, "../../VERSION")), "\n")
	wanted, mode, _ := strings.Cut(cmp.Or(setting("GOTOOLCHAIN"), "auto"), "+")
	if wanted == "auto" || wanted == "local" {
		wanted, mode = local, cmp.Or(mode, wanted)
	}
	if mode == "auto" && version.IsValid(wanted) {
		wanted = slices.MaxFunc(append([]string{wanted}, t.goVersionsAskedFor()...), version.Compare)
	}
	// A valid version may still have any suffix, and this one may be a sandbox's.
	if wanted == local || !version.IsValid(wanted) || strings.Contains(wanted, "/") {
		return
	}

	gopath, _, _ := strings.Cut(cmp.Or(setting("GOPATH"), filepath.Join(t.project.Home, "go")), ":")
	cache := cmp.Or(setting("GOMODCACHE"), filepath.Join(gopath, "pkg", "mod"))
	root := filepath.Join(cache, "golang.org", "toolchain@v0.0.1-"+wanted+".linux-"+runtime.GOARCH)
	if !filepath.IsAbs(root) || !isProgram(filepath.Join(root, "bin", "go")) {
		return
	}
	if _, ok := t.grant(root); ok {
		t.env["PATH"], t.env["GOROOT"] = root+"/bin:"+os.Getenv("PATH"), root
	}
}

// goVersionsAskedFor returns those of the go.work in force, or else the go.mod.
func (t *toolchains) goVersionsAskedFor() []string {
	for _, name := range []string{"go.work", "go.mod"} {
		for dir := t.project.Dir; fspath.Within(dir, t.project.Root); dir = filepath.Dir(dir) {
			if text := readGoFile(filepath.Join(dir, name)); text != "" {
				least := "go" + valueIn(text, "go ")
				if version.Lang(least) == least {
					least += ".0" // a language version's first release
				}
				return []string{least, valueIn(text, "toolchain ")}
			}
		}
	}
	return nil
}

func readGoFile(path string) string {
	data, _ := textfile.Read(path, maxGoFileSize)
	return string(data)
}

// valueIn returns the rest of the first line that starts with prefix, less any comment.
func valueIn(text, prefix string) string {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), prefix); ok {
			rest, _, _ = strings.Cut(rest, " //")
			return strings.TrimSpace(rest)
		}
	}
	return ""
}
