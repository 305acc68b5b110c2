package session

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// A Sandbox is what a reload must know of a running sandbox to give it a new credential. Its functions are
// called with reloads held.
type Sandbox struct {
	// Writable returns the host's paths that the sandbox can change now.
	Writable func() []string
	// Knows returns an error if the sandbox can read an env() or file() source, or has been given its value.
	Knows func(policy.SecretSource) error
	// Notes is called after each change of policy, and returns what the user should know about it.
	Notes func() []string
}

// SecretUses returns every place where one of the session's policies has read a secret. A secret stays one
// after its credential is removed.
func (s *Session) SecretUses() []project.SecretUse {
	if uses := s.secretUses.Load(); uses != nil {
		return *uses
	}
	return nil
}

// noteSecrets adds a policy's secrets to those that are kept out of the log.
func (s *Session) noteSecrets(pol *policy.Policy) {
	had := s.SecretUses()
	uses := slices.Clone(had)
	for _, use := range project.SecretUses(pol) {
		if !slices.ContainsFunc(had, func(old project.SecretUse) bool { return old.Source.String() == use.Source.String() }) {
			uses = append(uses, use)
		}
	}
	if len(uses) > len(had) || s.secrets.Load() == nil {
		s.secretUses.Store(&uses)
		s.secrets.Store(new(sync.OnceValue(s.readPolicySecrets)))
	}
}

// CheckSecretsWith returns an error if a sandbox that could write to more paths could change one of the secrets.
func (s *Session) CheckSecretsWith(writable ...string) error {
	return checkUses(s.Current(), s.SecretUses(), writable, s.Places.Environ)
}

// admit returns policy.Config.Admit, which is nil for a session that knows nothing of its clients' sandboxes.
func (s *Session) admit() func(*policy.Policy, *policy.Credential) error {
	if s.Sandbox == nil {
		return nil
	}
	return func(next *policy.Policy, c *policy.Credential) error {
		if c.Capture != nil {
			return errors.New("the sandbox may already hold the tokens of that log-in")
		}
		if c.Cookies != nil {
			return errors.New("the sandbox may already hold that site's cookies")
		}
		uses := project.CredentialUses([]*policy.Credential{c})
		for _, use := range uses {
			if err := s.checkNewSource(use.Source); err != nil {
				return err
			}
		}
		writable := s.Sandbox.Writable()
		uses = slices.DeleteFunc(uses, func(use project.SecretUse) bool { return isMasked(s.Initial, use.Source) })
		return checkUses(next, uses, writable, s.Project.SafeEnvironment(writable))
	}
}

func (s *Session) checkNewSource(source policy.SecretSource) error {
	if missing, _ := secret.Missing(source, s.Places.Environ); missing && source.Env != "" {
		name := strings.ToLower(source.Env)
		return fmt.Errorf("%s was not set when the run started\n  to use it now: postern secret set %s, and write store(%[2]q) in place of %s", source.Env, name, source)
	} else if isMasked(s.Initial, source) {
		return nil
	} else if source.InWorkspace {
		return fmt.Errorf("%s gets its placeholder only when a run starts", filepath.Base(source.File))
	}
	for _, source := range append(secret.Prerequisites(source, s.Places.Environ), source) {
		if err := s.Sandbox.Knows(source); err != nil {
			return fmt.Errorf("%w, so it is no secret from this run\n  to use a new key now: postern secret set NAME, and write store(\"NAME\") as its source", err)
		}
	}
	return nil
}
