package run

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
)

// hideUpstreamProxy adds copies of the files in /etc that name the corporate proxy, with
// those settings disabled. A login shell would otherwise point clients away from postern.
func hideUpstreamProxy(files map[string][]byte, maskPasswords func(string) string) {
	const maxSize = 16 << 20
	login := regexp.MustCompile(`(://[^\s/:@"']*:)[^\s"']*@`)
	for _, kind := range []struct{ files, setting, replacement string }{
		// Renaming a variable, unlike deleting its line, can't break a script's syntax.
		{"environment profile profile.d/* bash.bashrc bashrc zsh/z* zshenv zprofile", `(?i)\b(https?|all|ftp)_proxy\b`, "outside_$0"},
		{"apt/apt.conf apt/apt.conf.d/*", `(?i)\bProxy\b`, "Outside$0"},
		{"wgetrc npmrc pip.conf yum.conf dnf/dnf.conf", `(?im)^\s*(https?[_-])?proxy(_user|_username|_password)?\s*=.*`, ""},
	} {
		setting := regexp.MustCompile(kind.setting)
		for pattern := range strings.FieldsSeq(kind.files) {
			paths, _ := filepath.Glob("/etc/" + pattern)
			for _, path := range paths {
				text, err := textfile.Read(path, maxSize)
				// In root's sandbox, the copy of a private file would be readable although the file is not.
				if info, statErr := os.Stat(path); err != nil || statErr != nil || info.Mode()&0o004 == 0 || !setting.Match(text) {
					continue
				}
				text = login.ReplaceAll(setting.ReplaceAll(text, []byte(kind.replacement)), []byte("${1}redacted@"))
				if target, err := fspath.Real(path); err == nil && strings.HasPrefix(target, "/etc/") {
					files[target] = []byte(maskPasswords(string(text)))
				}
			}
		}
	}
}

// hideAdminKubeconfigs hides the kubeconfigs that a cluster keeps in /etc. They have its admin's key and are often made
// readable, and k3s's kubectl would prefer its own to the sandbox's.
func hideAdminKubeconfigs(plan *provision.Plan) {
	for _, path := range []string{"/etc/rancher/k3s/k3s.yaml", "/etc/rancher/rke2/rke2.yaml", "/etc/kubernetes/admin.conf", "/etc/kubernetes/super-admin.conf"} {
		if _, err := os.Stat(path); err == nil {
			plan.Hide = append(plan.Hide, path)
		}
	}
}
