package detect

import (
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
)

// A repository is read from its files, since its settings can make git run a program.
type repository struct {
	settings []gitconfig.Setting
}

// openRepository makes do with what it can read: that only means fewer presets.
func openRepository(root string) repository {
	r, err := gitdir.Claimed(root)
	if err != nil {
		r = gitdir.Own(root)
	}
	settings, _ := gitconfig.ReadFile(filepath.Join(r.Common, "config"))
	return repository{settings}
}

// values returns, in lower case, what a name is set to in every section of a kind.
func (r repository) values(section, name string) []string {
	var values []string
	for _, s := range r.settings {
		if s.Section == section && s.Name == name {
			values = append(values, strings.ToLower(s.Value))
		}
	}
	return values
}

// remoteHosts reads both URLs and the form user@host:path.
func (r repository) remoteHosts() []string {
	var hosts []string
	for _, url := range r.values("remote", "url") {
		if _, rest, found := strings.Cut(url, "://"); found {
			url = rest
		}
		authority, _, _ := strings.Cut(url, "/")
		host, _, _ := strings.Cut(authority[strings.LastIndexByte(authority, '@')+1:], ":")
		hosts = append(hosts, host)
	}
	return hosts
}
