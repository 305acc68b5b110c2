package session

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/session/clientenv"
	"github.com/postern/postern/policy"
)

// minPassword is the length of the shortest password that is masked outside a URL too.
const minPassword = 6

// An upstreamProxy is the corporate proxy that postern itself goes through. The sandbox
// must neither learn its password nor connect to it.
type upstreamProxy struct {
	hosts     []string
	passwords *strings.Replacer // also has the SSH keys and passphrases
}

func (s *Session) findUpstreamProxy() (upstreamProxy, error) {
	upstream, err := dial.NewUpstream(s.Initial, s.Places.Environ)
	if err != nil {
		return upstreamProxy{}, err
	}
	var passwords []string
	for _, c := range s.Initial.SSH() {
		passwords = append(passwords, s.readExpandable(c.Key, true), s.readExpandable(c.Passphrase, true))
	}
	for _, entry := range s.Places.Environ {
		name, value, _ := strings.Cut(entry, "=")
		if at := strings.LastIndexByte(value, '@'); at > 0 && clientenv.NamesProxy(name) {
			_, password, _ := strings.Cut(strings.Replace(value[:at], "://", "", 1), ":")
			plain, _ := url.PathUnescape(password)
			passwords = append(passwords, password, plain)
		}
	}
	own := s.readExpandable(new(s.Initial.Upstream().Password), false)
	passwords = append(passwords, own, url.QueryEscape(own), url.UserPassword("", own).String()[1:])
	var pairs []string
	for _, password := range passwords {
		if len(password) >= minPassword {
			pairs = append(pairs, password, secret.Redacted)
		} else if password != "" {
			pairs = append(pairs, ":"+password+"@", ":"+secret.Redacted+"@")
		}
	}
	return upstreamProxy{upstream.Hosts(), strings.NewReplacer(pairs...)}, nil
}

// readExpandable returns a secret that the user's shell could have expanded into an
// argument, which is one in a variable or a file. For any other source it returns "".
func (s *Session) readExpandable(source *policy.SecretSource, isText bool) string {
	if source == nil || source.Env == "" && source.File == "" {
		return ""
	}
	value, err := (&secret.Source{SecretSource: *source, Places: s.Places, Text: isText}).Get(context.Background())
	if err != nil {
		return ""
	}
	return value.Reveal()
}

// HasUpstreamProxy reports whether postern goes through a corporate proxy.
func (s *Session) HasUpstreamProxy() bool { return len(s.upstream.hosts) > 0 }

// MaskPasswords redacts the corporate proxy's password, and SSH keys and passphrases, in text.
func (s *Session) MaskPasswords(text string) string { return s.upstream.passwords.Replace(text) }

// explainRefusal rewords the refusal of a connection to the corporate proxy. The usual
// advice is to add a rule, and a rule for that proxy would bypass all the others.
func (u upstreamProxy) explainRefusal(e *audit.Event) {
	if e.Reason == audit.NoRule && slices.Contains(u.hosts, e.Host) {
		e.Reason, e.Message = audit.Upstream, "it is the proxy that postern itself goes through; remove the client's own proxy setting"
	}
}
