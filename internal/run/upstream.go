package run

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/textfile"
)

// minPassword is the shortest password that is masked outside a URL.
const minPassword = 6

// A companyProxy is what the sandbox must neither learn nor try to use.
type companyProxy struct {
	hosts     []string
	passwords *strings.Replacer
}

func (s *session) findCompanyProxy() error {
	upstream, err := dial.NewUpstream(s.policy, s.environ)
	if err != nil {
		return err
	}
	passwords := s.sshSecrets()
	for _, entry := range s.environ {
		name, value, _ := strings.Cut(entry, "=")
		if at := strings.LastIndexByte(value, '@'); at > 0 && strings.HasSuffix(strings.ToLower(name), "_proxy") {
			_, password, _ := strings.Cut(strings.Replace(value[:at], "://", "", 1), ":")
			plain, _ := url.PathUnescape(password)
			passwords = append(passwords, password, plain)
		}
	}
	if source := s.policy.Upstream().Password; source.Env != "" || source.File != "" {
		reader := &secret.Source{SecretSource: source, Places: secret.Places{Environ: s.environ}}
		if value, err := reader.Get(context.Background()); err == nil {
			passwords = append(passwords, value.Reveal(), url.QueryEscape(value.Reveal()), url.UserPassword("", value.Reveal()).String()[1:])
		}
	}
	var pairs []string
	for _, password := range passwords {
		if len(password) >= minPassword {
			pairs = append(pairs, password, secret.Redacted)
		} else if password != "" {
			pairs = append(pairs, ":"+password+"@", ":"+secret.Redacted+"@")
		}
	}
	s.company = companyProxy{upstream.Hosts(), strings.NewReplacer(pairs...)}
	return nil
}

// mask takes the secrets out of what the user passes in.
func (s *session) mask(text string) string { return s.company.passwords.Replace(s.broker.Mask(text)) }

// explain keeps a refusal from advising a rule for the company's proxy, which would lead past all the others.
func (c companyProxy) explain(e *audit.Event) {
	if e.Reason == audit.NoRule && slices.Contains(c.hosts, e.Host) {
		e.Reason, e.Message = audit.Upstream, "it is the proxy that postern itself goes through; remove the client's own proxy setting"
	}
}

// systemProxySettings has the system's files say nothing of the company's proxy.
// A login shell would otherwise take clients away from postern's.
func (s *session) systemProxySettings() (furnishing, error) {
	f := furnishing{files: map[string][]byte{}}
	if len(s.company.hosts) == 0 {
		return f, nil
	}
	login := regexp.MustCompile(`(://[^\s/:@"']*:)[^\s"']*@`)
	for _, kind := range []struct{ files, setting, replacement string }{
		// A new name keeps a script's syntax whole.
		{"environment profile profile.d/* bash.bashrc bashrc zsh/z* zshenv zprofile", `(?i)\b(https?|all|ftp)_proxy\b`, "outside_$0"},
		{"apt/apt.conf apt/apt.conf.d/*", `(?i)\bProxy\b`, "Outside$0"},
		{"wgetrc npmrc pip.conf yum.conf dnf/dnf.conf", `(?im)^\s*(https?[_-])?proxy(_user|_username|_password)?\s*=.*`, ""},
	} {
		setting := regexp.MustCompile(kind.setting)
		for pattern := range strings.FieldsSeq(kind.files) {
			paths, _ := filepath.Glob("/etc/" + pattern)
			for _, path := range paths {
				text, err := textfile.Read(path, maxSettings)
				// For root, a copy of a private file would be readable where the file is not.
				if info, statErr := os.Stat(path); err != nil || statErr != nil || info.Mode()&0o004 == 0 || !setting.Match(text) {
					continue
				}
				text = login.ReplaceAll(setting.ReplaceAll(text, []byte(kind.replacement)), []byte("${1}redacted@"))
				if target, err := realPath(path); err == nil && strings.HasPrefix(target, "/etc/") {
					f.files[target] = []byte(s.company.passwords.Replace(string(text)))
				}
			}
		}
	}
	return f, nil
}
