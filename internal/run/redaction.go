package run

import (
	"context"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/scrub"
	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/policy"
)

// policySecrets are the secrets that the policy names, as they were when they were first needed.
type policySecrets struct {
	read *scrub.Set
	// incomplete says that the policy has a secret that was not read.
	incomplete bool
}

// readPolicySecrets asks a program, a server or the keyring only if the policy
// records arguments, since those can be slow or prompt the user.
func (s *session) readPolicySecrets() policySecrets {
	var pairs []scrub.Pair
	incomplete := false
	places := secret.Places{Environ: s.environ, Client: dial.OwnClient(s.policy, s.environ)}
	for _, use := range secretsOf(s.policy) {
		if missing, _ := secret.Missing(use.source, s.environ); missing || use.owner == "approver" && use.isProgram(s.policy) {
			continue
		}
		quick := s.isQuickToRead(use.source)
		if !quick && !s.policy.Recording().Arguments {
			incomplete = true
			continue
		}
		reader := &secret.Source{SecretSource: use.source, Places: places, Text: true}
		if value, err := reader.Get(context.Background()); err == nil {
			pairs = append(pairs, scrub.Pair{Secret: value.Reveal(), Placeholder: redact.Mark})
		} else if !quick {
			incomplete = true
		}
	}
	return policySecrets{scrub.NewSet(pairs), incomplete}
}

// isProgram reports whether the source is the approver's command, which gives answers and no secret.
func (u secretUse) isProgram(pol *policy.Policy) bool {
	return u.source.Command != nil && slices.Equal(u.source.Command, pol.Approver().Command)
}

func (s *session) isQuickToRead(source policy.SecretSource) bool {
	if source.Store == "" {
		return source.Command == nil && source.KeyringService == "" && source.VaultPath == ""
	}
	kept, err := store.Open(s.environ)
	if err != nil {
		return false
	}
	inKeyring, _, err := kept.KeyPlace()
	return err == nil && !inKeyring
}

// redactCommand returns a command line as the log may have it.
func (s *session) redactCommand(args []string) []string {
	if len(args) < 2 {
		return redact.Command(args)
	}
	secrets := s.secrets()
	// No argument has a NUL in it, so one search for secrets serves them all.
	args = redact.Command(strings.Split(secrets.read.String(s.mask(strings.Join(args, "\x00"))), "\x00"))
	for i := 1; secrets.incomplete && i < len(args); i++ {
		if isOption := strings.HasPrefix(args[i], "--") && strings.Trim(args[i], "-abcdefghijklmnopqrstuvwxyz") == ""; !isOption && len(args[i]) >= scrub.MinLength {
			args[i] = redact.Mark
		}
	}
	return args
}

// redactEvent masks the text that a sandbox or a client has chosen.
func (s *session) redactEvent(e *audit.Event) {
	e.Path, e.Dir, e.Message = redact.Tokens(e.Path), redact.Tokens(e.Dir), redact.Tokens(e.Message)
	if e.Kind == audit.Exec {
		e.Args = s.redactCommand(e.Args)
		if e.PID == 0 { // the hook's message may quote its line of shell
			e.Message = redact.Command([]string{s.secrets().read.String(e.Message)})[0]
		}
	}
}

// loggedEvent leaves out the arguments that the policy has not asked for. The
// user's terminal still shows those of a refused command.
func (s *session) loggedEvent(e audit.Event) audit.Event {
	if e.Kind == audit.Exec && !s.policy.Recording().Arguments {
		if e.Args = nil; e.PID == 0 {
			e.Message = "the hook did not allow a line of shell"
		}
	}
	return e
}

// loggedCommand is the run's own command, as its first record has it.
func (s *session) loggedCommand(args []string) []string {
	if s.policy.Recording().NoArguments {
		args = args[:1]
	}
	return s.redactCommand(args)
}
