package run

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/keystore"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/sandbox"
)

// javaStorePath is, inside, a key store to name to a JDK that was not found.
const javaStorePath = sandbox.OwnDir + "/cacerts"

// These bound the cost of a large grant, and of a private home that an earlier run has filled.
const (
	maxJavaStoreSize = 1 << 20
	maxJDKsInDir     = 64
	maxJDKsInHome    = 32
)

// Each entry of these directories may be a JDK.
var (
	systemJDKs = []string{"/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java"}
	homeJDKs   = []string{
		".sdkman/candidates/java", ".gradle/jdks", ".jdks", ".local/share/mise/installs/java", ".asdf/installs/java",
	}
)

// javaStores are within a JDK. The first is that of Java 9 and later, and of a Java 8 JRE.
var javaStores = []string{"lib/security/cacerts", "jre/lib/security/cacerts"}

// java adds roots to each JDK's own key store. A variable would do, but Java
// announces those on stderr at every start.
func (s *session) java(roots func() [][]byte) furnishing {
	var files []sandbox.SlowFile
	add := func(inside, store string) {
		if slices.ContainsFunc(files, func(f sandbox.SlowFile) bool { return f.Paths[0] == inside }) {
			return
		}
		files = append(files, sandbox.SlowFile{Paths: []string{inside}, Content: func() []byte {
			data, err := readNoLinks(store, maxJavaStoreSize)
			if err == nil {
				data, err = keystore.ExtendJava(data, roots())
			}
			if err != nil {
				s.Logger.Debug("a JDK keeps its key store as it is", "path", store, "error", err)
				return nil
			}
			return data
		}})
	}
	for _, jdk := range s.hostJDKs() {
		// A mount in the workspace would show in git status, and stop rm -r.
		if route, ok := javaStoreOf(jdk); ok && !route.Touches(s.writable...) {
			add(route.Real, route.Real)
		}
	}
	if home, store, ok := s.storedHome(); ok {
		limit := len(files) + maxJDKsInHome
		for _, jdk := range childrenOf(store, homeJDKs) {
			// With a link, an earlier run would choose which file the store takes the place of.
			if route, ok := javaStoreOf(jdk); ok && len(route.Links) == 0 && len(files) < limit {
				add(home+route.Real[len(store):], route.Real)
			}
		}
	}
	if files != nil {
		files[0].Paths = append(files[0].Paths, javaStorePath)
	}
	return furnishing{slow: files}
}

// hostJDKs returns the directories in view that may be JDKs, the user's choice first.
func (s *session) hostJDKs() []string {
	var jdks []string
	if home := os.Getenv("JAVA_HOME"); filepath.IsAbs(home) {
		jdks = append(jdks, home)
	}
	for _, dir := range environ.Path(os.Environ()) {
		if program := filepath.Join(dir, "java"); isProgram(program) {
			program, _ = realPath(program)
			jdks = append(jdks, filepath.Dir(filepath.Dir(program)))
		}
		// jenv chooses among these when java starts.
		if filepath.Base(dir) == "shims" {
			jdks = append(jdks, childrenOf(filepath.Dir(dir), []string{"versions"})...)
		}
	}
	for _, m := range managers {
		if slices.Contains(strings.Fields(m.parts), "installs") {
			jdks = append(jdks, childrenOf(m.store(s.project.Home), []string{"installs/java"})...)
		}
	}
	granted := s.policy.Filesystem().Read
	// This is when the sandbox shows /opt.
	if os.Geteuid() != 0 && !slices.ContainsFunc(s.writable, func(dir string) bool { return fspath.Within(dir, "/opt") }) {
		granted = append(granted, "/opt", "/opt/java")
	}
	for _, dir := range homeJDKs {
		if dir = filepath.Join(s.project.Home, dir); fspath.WithinAny(dir, granted) {
			granted = append(granted, dir)
		}
	}
	return slices.Concat(jdks, granted, childrenOf("/", systemJDKs), childrenOf("/", granted))
}

// storedHome returns where the persistent home is, inside and on the host.
func (s *session) storedHome() (home, store string, ok bool) {
	home, homeErr := realPath(s.project.Home)
	store, storeErr := realPath(s.project.HomeStore())
	return home, store, homeErr == nil && storeErr == nil && !s.policy.Filesystem().EphemeralHome
}

// childrenOf lists the first entries of dirs, which are relative to base.
func childrenOf(base string, dirs []string) (paths []string) {
	for _, dir := range dirs {
		f, err := os.OpenFile(filepath.Join(base, dir), os.O_RDONLY|platform.Directory, 0)
		if err != nil {
			continue
		}
		names, _ := f.Readdirnames(maxJDKsInDir)
		f.Close()
		for _, name := range names {
			paths = append(paths, filepath.Join(f.Name(), name))
		}
	}
	return paths
}

func javaStoreOf(jdk string) (fspath.Route, bool) {
	for _, name := range javaStores {
		// Most candidates are no JDK, and one call tells that.
		if path := filepath.Join(jdk, name); platform.CanRead(path) {
			route, err := fspath.Resolve(path)
			// Root's sandbox is granted each path that is replaced, so none may be a private file.
			info, statErr := os.Stat(path)
			return route, err == nil && statErr == nil && (os.Geteuid() != 0 || info.Mode()&0o004 != 0)
		}
	}
	return fspath.Route{}, false
}
