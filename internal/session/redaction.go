package session

import (
	"context"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/internal/workspace/project"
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
	incomplete := false
	for _, use := range project.SecretUses(s.Initial) {
		// The approver's command returns answers, and no secret.
		isApprover := use.Owner == "approver" && use.Source.Command != nil && slices.Equal(use.Source.Command, s.Initial.Approver().Command)
		if missing, _ := secret.Missing(use.Source, s.Places.Environ); missing || isApprover {
			continue
		}
		quick := s.isQuickToRead(use.Source)
		if !quick && !s.Initial.Recording().Arguments {
			incomplete = true
			continue
		}
		reader := &secret.Source{SecretSource: use.Source, Places: s.Places, Text: true}
		if value, err := reader.Get(context.Background()); err == nil {
			pairs = append(pairs, scrub.Pair{Secret: value.Reveal(), Placeholder: redact.Mark})
		} else if !quick {
			incomplete = true
		}
	}
	return policySecrets{scrub.NewSet(pairs), incomplete}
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
	secrets := s.secrets()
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
			e.Message = redact.Command([]string{s.secrets().known.String(e.Message)})[0]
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
