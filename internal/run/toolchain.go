package run

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/glob"
	"github.com/postern/postern/sandbox"
)

// A toolchain is a directory of programs and some of those beside it. They are
// picked by name, so a file such as ~/.cargo/credentials.toml never comes along.
var toolchainParts = []struct {
	marker string // the parts count only beside this
	parts  []string
}{
	{"bin", []string{"lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"}},
	{"go.env", []string{"go.env", "VERSION", "src", "pkg", "api"}},
	{"shims", []string{"bin", "libexec", "versions", "version", "plugins", "pyenv.d", "rbenv.d", "nodenv.d"}},
	{"release", []string{"release", "conf", "jmods", "jre"}},
	{"boot", []string{"boot"}}, // Maven, whose conf holds passwords
	{"conda-meta", []string{"ssl", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"}},
	{"Cellar", []string{"Cellar", "opt"}},
}

// keyNames are hidden where they lie among the programs.
var keyNames = []string{
	".env*", ".netrc", ".npmrc", ".pypirc", ".git", ".git-credentials", ".ssh", ".aws",
	"credentials", "credentials.*", "*.pem", "*.key",
}

// ownPlaces are visible already, or the sandbox has its own.
var ownPlaces = []string{"/usr", "/nix/store", "/gnu/store", "/proc", "/dev", "/sys", sandbox.OwnDir}

// homeVariables name a toolchain whose programs need not be on PATH.
var homeVariables = []string{"JAVA_HOME", "GOROOT", "MAVEN_HOME", "GRADLE_HOME", "CONDA_PREFIX", "VIRTUAL_ENV"}

// toolchains collects what the user's programs need, to be shown read-only.
type toolchains struct {
	*session
	furnishing
	home    string
	general []string // hold much besides programs
	shown   []string // where read really leads
}

func (s *session) toolchains() (furnishing, error) {
	home, err := realPath(s.project.Home)
	if err != nil {
		return furnishing{}, err
	}
	t := &toolchains{session: s, home: home, general: []string{"/tmp", "/run", "/var", "/opt"}}
	t.env, t.files = map[string]string{}, map[string][]byte{}
	for _, name := range []string{".local", ".local/share", ".config"} {
		if dir, err := realPath(filepath.Join(home, name)); err == nil {
			t.general = append(t.general, dir)
		}
	}
	for _, dir := range environ.Path(os.Environ()) {
		t.addPrograms(dir)
	}
	for _, name := range homeVariables {
		if dir := os.Getenv(name); filepath.IsAbs(dir) {
			t.addPrograms(filepath.Join(dir, "bin"))
			t.pass(name)
		}
	}
	for _, m := range managers {
		t.addManager(m)
	}
	t.addDownloadedGo()
	return t.furnishing, nil
}

// pass lets variables in that say which toolchain to use.
func (t *toolchains) pass(names ...string) {
	for _, name := range names {
		if value, ok := os.LookupEnv(name); ok {
			t.env[name] = t.mask(value)
		}
	}
}

func (t *toolchains) isGeneral(dir string) bool {
	return fspath.Within(t.home, dir) || slices.Contains(t.general, dir) || filepath.Base(dir) == ".local" ||
		slices.ContainsFunc(t.writable, func(w string) bool { return fspath.Within(w, dir) })
}

// grant shows path if that is safe. It returns where it leads, if that is new.
func (t *toolchains) grant(path string) (string, bool) {
	// A link that the sandbox planted could lead anywhere.
	route, err := fspath.Resolve(path)
	if err != nil || !route.Exists || route.Touches(t.writable...) || t.isGeneral(route.Real) || slices.Contains(t.read, path) {
		return "", false
	}
	if fspath.WithinAny(route.Real, ownPlaces) || slices.Contains(t.shown, route.Real) {
		if len(route.Links) > 0 && !fspath.WithinAny(route.Real, []string{"/proc", "/dev", "/sys", sandbox.OwnDir}) {
			t.read = append(t.read, path) // for the sake of its links
		}
		return "", false
	}
	// So could one in another workspace, whose virtual environment may still be active.
	if slices.ContainsFunc(route.Links, func(l fspath.Link) bool { return t.project.InAnyWorkspace(l.Path) }) {
		return "", false
	}
	t.read, t.shown = append(t.read, path), append(t.shown, route.Real)
	return route.Real, true
}

func (t *toolchains) addPrograms(dir string) {
	dir, ok := t.grant(dir)
	if !ok {
		return
	}
	if prefix := filepath.Dir(dir); isBin(dir) && !t.isGeneral(prefix) {
		beside := entriesOf(prefix)
		for _, kind := range toolchainParts {
			for _, part := range kind.parts {
				if has(beside, kind.marker) && has(beside, part) {
					t.grant(filepath.Join(prefix, part))
				}
			}
		}
	} else if isBin(dir) && filepath.Base(prefix) == ".local" {
		// The scripts of pip install --user.
		for _, lib := range matches(prefix, "lib/python*") {
			t.grant(lib)
		}
	}
	for _, entry := range entriesOf(dir) {
		path := filepath.Join(dir, entry.Name())
		if slices.ContainsFunc(keyNames, func(pattern string) bool { return glob.New(pattern).Match(entry.Name()) }) {
			// To hide a link is to hide where it leads.
			planted := entry.Type() == fs.ModeSymlink && t.project.InAnyWorkspace(dir)
			if !planted && (!entry.Type().IsRegular() || !isProgram(path)) {
				t.hide = append(t.hide, path)
			}
		} else if entry.Type() == fs.ModeSymlink {
			t.addLinked(path)
		}
	}
}

// addLinked follows a program that was installed elsewhere and linked onto PATH.
func (t *toolchains) addLinked(link string) {
	target, err := os.Readlink(link)
	if !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(link), target)
	}
	if err != nil || fspath.WithinAny(target, t.shown) || fspath.WithinAny(target, ownPlaces) || !isProgram(link) {
		return
	}
	program, ok := t.grant(link)
	if before, _, isPackage := strings.Cut(program, "/node_modules/"); isPackage {
		t.grant(before + "/node_modules") // it requires its neighbours
	} else if ok && isBin(filepath.Dir(program)) {
		t.addPrograms(filepath.Dir(program))
	}
}

func isBin(dir string) bool {
	return slices.Contains([]string{"bin", "sbin", "shims"}, filepath.Base(dir))
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// entriesOf lists a directory, or nothing if it can't be read.
func entriesOf(dir string) []fs.DirEntry {
	entries, _ := os.ReadDir(dir)
	return entries
}

func has(entries []fs.DirEntry, name string) bool {
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
}

// matches returns the paths below dir that fit a pattern.
func matches(dir, pattern string) []string {
	found, _ := fs.Glob(os.DirFS(dir), pattern)
	for i, name := range found {
		found[i] = filepath.Join(dir, name)
	}
	return found
}
