package session

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/internal/session/clientenv"
	"github.com/postern/postern/policy"
)

// Mask replaces the secrets in text that the user passes into the sandbox, such as an
// argument or a variable. A credential becomes its placeholder, and a password is redacted.
func (s *Session) Mask(text string) string { return s.MaskPasswords(s.Broker.Mask(text)) }

// policySecrets are the secrets that the policy names, as they were when first needed.
type policySecrets struct {
	known      *scrub.Set
	incomplete bool // at least one secret was not read
}

// readPolicySecrets reads the secrets that must be kept out of logged command lines. A
// program, a server or the keyring can be slow or prompt the user, so those are asked
// only if the policy records arguments.
func (s *Session) readPolicySecrets() policySecrets {
	var pairs []scrub.Pair
	values, err := s.ReadSecrets(s.Initial.Recording().Arguments)
	for _, value := range values {
		pairs = append(pairs, scrub.Pair{Secret: value, Placeholder: redact.Mark})
	}
	return policySecrets{scrub.NewSet(pairs), err != nil}
}

// ReadSecrets returns the secrets that the policy names, and an error if there may be more. It asks a program, a
// server or the keyring only if slow is set.
func (s *Session) ReadSecrets(slow bool) (values []string, incomplete error) {
	for _, use := range s.SecretUses() {
		// The approver's command returns answers, and no secret.
		isApprover := use.Owner == "approver" && use.Source.Command != nil && slices.Equal(use.Source.Command, s.Initial.Settings().Approver.Command)
		if missing, _ := secret.Missing(use.Source, s.Places.Environ); missing || isApprover || use.Source.IsPlugin {
			continue
		}
		quick := s.isQuickToRead(use.Source)
		if !quick && !slow {
			incomplete = fmt.Errorf("the secret of %s has not been read", use.Owner)
			continue
		}
		if value, err := s.Places.Source(&use.Source, true).Get(context.Background()); err == nil {
			values = append(values, value.Reveal())
		} else if !quick {
			incomplete = fmt.Errorf("can't read the secret of %s: %w", use.Owner, err)
		}
	}
	return values, incomplete
}

func (s *Session) isQuickToRead(source policy.SecretSource) bool {
	if source.Store == "" {
		return source.Command == nil && source.KeyringService == "" && source.VaultPath == ""
	}
	secrets, err := store.Open(s.Places.Environ)
	if err != nil {
		return false
	}
	inKeyring, _, err := secrets.KeyPlace()
	return err == nil && !inKeyring
}

// RedactCommand returns a command line with its secrets removed, for the log. If some of
// the policy's secrets were not read, it removes every argument that is long enough to be one.
func (s *Session) RedactCommand(args []string) []string {
	if len(args) < 2 {
		return redact.Command(args)
	}
	secrets := (*s.secrets.Load())()
	// No argument contains a NUL, so one search for secrets covers them all.
	args = redact.Command(strings.Split(secrets.known.String(s.Mask(strings.Join(args, "\x00"))), "\x00"))
	for i := 1; secrets.incomplete && i < len(args); i++ {
		if isOption := strings.HasPrefix(args[i], "--") && strings.Trim(args[i], "-abcdefghijklmnopqrstuvwxyz") == ""; !isOption && len(args[i]) >= scrub.MinLength {
			args[i] = redact.Mark
		}
	}
	return args
}

// redactEvent removes secrets from the fields whose text a sandbox or a client chooses.
func (s *Session) redactEvent(e *audit.Event) {
	e.Path, e.Dir, e.Message = redact.Tokens(e.Path), redact.Tokens(e.Dir), redact.Tokens(e.Message)
	if e.Kind == audit.Exec {
		e.Args = s.RedactCommand(e.Args)
		if e.PID == 0 { // The event is from an agent's hook, whose message may quote a line of shell.
			e.Message = redact.Command([]string{(*s.secrets.Load())().known.String(e.Message)})[0]
		}
	}
}

// loggedEvent drops a program's arguments unless the policy records them. The user's
// terminal still shows the arguments of a refused command.
func (s *Session) loggedEvent(e audit.Event) audit.Event {
	if e.Kind == audit.Exec && !s.Initial.Recording().Arguments {
		if e.Args = nil; e.PID == 0 {
			e.Message = "the hook did not allow a line of shell"
		}
	}
	return e
}

// minPassword is the length of the shortest password that is masked outside a URL too.
const minPassword = 6

// findPasswords finds the secrets that Mask removes besides the broker's: the password of
// the corporate proxy, and SSH keys and their passphrases.
func (s *Session) findPasswords() error {
	upstream, err := dial.NewUpstream(s.Initial, s.Places.Environ)
	if err != nil {
		return err
	}
	var passwords []string
	for _, c := range s.Initial.SSH() {
		passwords = append(passwords, s.readExpandable(c.Key, true), s.readExpandable(c.Passphrase, true))
	}
	for _, c := range s.Initial.Signing() {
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
	s.upstreamHosts, s.passwords = upstream.Hosts(), strings.NewReplacer(pairs...)
	return nil
}

// readExpandable returns a secret that the user's shell could have expanded into an
// argument, which is one in a variable or a file. For any other source it returns "".
func (s *Session) readExpandable(source *policy.SecretSource, isText bool) string {
	if source == nil || source.Env == "" && source.File == "" {
		return ""
	}
	value, err := s.Places.Source(source, isText).Get(context.Background())
	if err != nil {
		return ""
	}
	return value.Reveal()
}

// HasUpstreamProxy reports whether postern goes through a corporate proxy.
func (s *Session) HasUpstreamProxy() bool { return len(s.upstreamHosts) > 0 }

// MaskPasswords redacts the corporate proxy's password, and SSH keys and passphrases, in text.
func (s *Session) MaskPasswords(text string) string { return s.passwords.Replace(text) }
