package toolchain

import (
	"cmp"
	"go/version"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/project"
)

// addDownloadedGo finds the toolchain that the go command would switch to, and puts it
// first on PATH if the host has downloaded it. Inside, go could not switch by itself,
// because it needs the checksums in the module cache, which stays out of the sandbox.
func addDownloadedGo(f *finder) {
	program, ok := environ.LookPath(f.Environ, "go")
	if !ok {
		return
	}
	f.Pass(f.plan, "GOTOOLCHAIN")
	program, _ = fspath.Real(program)
	settings := readText(filepath.Join(filepath.Dir(f.Project.ConfigDir), "go", "env")) + "\n" + readText(filepath.Join(program, "../../go.env"))
	setting := func(name string) string { return cmp.Or(f.Getenv(name), valueIn(settings, name+"=")) }

	local, _, _ := strings.Cut(readText(filepath.Join(program, "../../VERSION")), "\n")
	wanted, mode, _ := strings.Cut(cmp.Or(setting("GOTOOLCHAIN"), "auto"), "+")
	if wanted == "auto" || wanted == "local" {
		wanted, mode = local, cmp.Or(mode, wanted)
	}
	if mode == "auto" && version.IsValid(wanted) {
		wanted = slices.MaxFunc(append([]string{wanted}, requiredGoVersions(f.Project)...), version.Compare)
	}
	// A valid version can have any suffix, and a sandbox may have written this one.
	if wanted == local || !version.IsValid(wanted) || strings.Contains(wanted, "/") {
		return
	}

	gopath, _, _ := strings.Cut(cmp.Or(setting("GOPATH"), filepath.Join(f.Project.Home, "go")), ":")
	cache := cmp.Or(setting("GOMODCACHE"), filepath.Join(gopath, "pkg", "mod"))
	root := filepath.Join(cache, "golang.org", "toolchain@v0.0.1-"+wanted+".linux-"+runtime.GOARCH)
	if !filepath.IsAbs(root) || !fspath.IsProgram(filepath.Join(root, "bin", "go")) {
		return
	}
	if _, ok := f.show(root); ok {
		f.plan.Env["PATH"], f.plan.Env["GOROOT"] = root+"/bin:"+f.Getenv("PATH"), root
	}
}

// requiredGoVersions returns the go and toolchain lines of the nearest go.work, or else go.mod.
func requiredGoVersions(p *project.Project) []string {
	for _, name := range []string{"go.work", "go.mod"} {
		for dir := p.Dir; fspath.Within(dir, p.Root); dir = filepath.Dir(dir) {
			if text := readText(filepath.Join(dir, name)); text != "" {
				least := "go" + valueIn(text, "go ")
				if version.Lang(least) == least {
					least += ".0" // go1.22 means its first release, go1.22.0.
				}
				return []string{least, valueIn(text, "toolchain ")}
			}
		}
	}
	return nil
}

// valueIn returns the rest of the first line that starts with prefix, without any comment.
func valueIn(text, prefix string) string {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), prefix); ok {
			rest, _, _ = strings.Cut(rest, " //")
			return strings.TrimSpace(rest)
		}
	}
	return ""
}
