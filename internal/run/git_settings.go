package run

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
)

const maxGitFileSize = 1 << 20

// A namedFile is a setting whose file is copied in.
type namedFile struct {
	section, name string
	fallback      string // in the user's XDG directory
}

var (
	gitIgnore     = namedFile{"core", "excludesfile", "ignore"}
	gitAttributes = namedFile{"core", "attributesfile", "attributes"}
	gitTemplate   = namedFile{"commit", "template", ""}
)

func (n namedFile) key() string  { return n.section + "." + n.name }
func (n namedFile) path() string { return gitFiles + "/" + n.name }

func (n namedFile) at(path string) gitconfig.Setting {
	return gitconfig.Setting{Section: n.section, Name: n.name, Value: path}
}

// carrySettings picks from the host's system and global settings.
func (g *gitSetup) carrySettings() {
	var all, believed []gitconfig.Setting
	exposed := map[string]bool{}
	isExposed := func(file string) bool {
		if _, known := exposed[file]; !known {
			exposed[file] = inReach(file, g.writable)
			g.replaceSystemFile(file)
		}
		return exposed[file]
	}
	loader := g.newLoader()
	loader.Visit = func(s gitconfig.Setting, files []string) {
		all = append(all, s)
		// A file that the sandbox can write to must not choose what is copied in.
		if isExposed(files[len(files)-1]); !slices.ContainsFunc(files, isExposed) {
			believed = append(believed, s)
		}
		if s.Harmless() {
			s.Value = g.mask(s.Value)
			g.settings = append(g.settings, s)
		}
	}
	xdg := filepath.Join(filepath.Dir(g.project.ConfigDir), "git")
	for _, file := range gitConfigFiles(g.project.Home, xdg) {
		if err := loader.Load(g.project.Abs(file)); err != nil {
			g.note("some of your git settings are missing inside: %v", err)
		}
	}
	g.replaceSystemFile(systemGitConfig)

	for _, n := range []namedFile{gitIgnore, gitAttributes, gitTemplate} {
		value, named := gitconfig.Last(all, n.key())
		if chosen, _ := gitconfig.Last(believed, n.key()); named {
			g.carryFile(n, gitconfig.Path(value, g.project.Home, g.project.Root), value == chosen)
		} else if n.fallback != "" {
			g.carryFile(n, filepath.Join(xdg, n.fallback), true)
		}
	}
}

// rewriteRemotes has git use HTTPS in place of SSH, where the policy can see what it does.
func (g *gitSetup) rewriteRemotes() {
	for _, t := range g.policy.HTTPSRemotes() {
		host := t.String()[:strings.LastIndexByte(t.String(), ':')] // an IPv6 address keeps its brackets
		base := "https://" + strings.TrimSuffix(t.String(), ":443") + "/"
		for _, form := range []string{"git@HOST:", "git@HOST:/", "ssh://git@HOST/", "ssh://git@HOST:22/", "git+ssh://git@HOST/"} {
			g.settings = append(g.settings, gitconfig.Setting{Section: "url", Subsection: base, Name: "insteadof", Value: strings.Replace(form, "HOST", host, 1)})
		}
	}
}

func (g *gitSetup) newLoader() *gitconfig.Loader {
	p := g.project
	l := &gitconfig.Loader{Home: p.Home, GitDirs: []string{p.Git.Dir}, Branch: p.Git.Branch()}
	// git also tries the path by which the shell came here.
	if dir, err := os.Getwd(); err == nil && p.Dir == p.Root && p.Git == gitdir.Own(p.Root) {
		l.GitDirs = append(l.GitDirs, gitdir.Own(dir).Dir)
	}
	for _, s := range g.local {
		if s.Key() == "remote.*.url" {
			l.Remotes = append(l.Remotes, s.Value)
		}
	}
	return l
}

const systemGitConfig = "/etc/gitconfig"

// gitConfigFiles returns the files that git on the host reads, in its order.
func gitConfigFiles(home, xdg string) []string {
	system, named := os.LookupEnv("GIT_CONFIG_SYSTEM")
	if !named {
		system = systemGitConfig
		// A git that is not the distribution's has its own.
		if git, ok := environ.LookPath(os.Environ(), "git"); ok {
			if own := filepath.Join(git, "../..", systemGitConfig); isFile(own) {
				system = own
			}
		}
	}
	if !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(os.Getenv("GIT_CONFIG_NOSYSTEM"))) {
		system = ""
	}
	files := []string{system, filepath.Join(xdg, "config"), filepath.Join(home, ".gitconfig")}
	if global, ok := os.LookupEnv("GIT_CONFIG_GLOBAL"); ok {
		files = []string{system, global}
	}
	return slices.DeleteFunc(files, func(path string) bool { return path == "" })
}

// replaceSystemFile keeps a file of settings out of view, if it would come in
// with the system's directories.
func (g *gitSetup) replaceSystemFile(path string) {
	path, err := realPath(path)
	home, _ := realPath(g.project.Home)
	if err == nil && fspath.WithinAny(path, []string{"/etc", "/usr"}) && !fspath.WithinAny(path, append([]string{home}, g.writable...)) && isFile(path) {
		g.replaced = append(g.replaced, path)
	}
}

// carryFile copies a file in, unless the sandbox could make it a link to a key,
// or could have chosen the path.
func (g *gitSetup) carryFile(n namedFile, path string, believed bool) {
	route, err := fspath.Resolve(path)
	if err != nil || !route.Exists || !isFile(route.Real) ||
		slices.ContainsFunc(g.covered.Hide, func(hidden string) bool { return fspath.WithinAny(route.Real, placesOf(hidden)) }) {
		return
	}
	inView := fspath.WithinAny(route.Real, g.writable)
	if !inView && (!believed || route.Steered(g.writable...)) {
		g.note("git's %s does not apply inside, since the sandbox can change which file that is", n.key())
		return
	}
	data, err := readNoLinks(route.Real, maxGitFileSize)
	if err != nil {
		g.note("git's %s does not apply inside: %v", n.key(), err)
		return
	}
	// Even a file that git can read where it is needs a copy, for extend.
	g.files[n.path()] = []byte(g.mask(string(data)))
	if inView {
		g.settings = append(g.settings, n.at(route.Real))
	} else {
		g.settings = append(g.settings, n.at(n.path()))
	}
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
