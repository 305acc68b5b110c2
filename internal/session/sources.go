package session

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// SecretFiles returns the files that the policy's secrets come from, and that a sandbox must not see.
func (s *Session) SecretFiles() (paths []string) {
	for _, use := range project.SecretUses(s.Initial) {
		for _, source := range append(secret.Prerequisites(use.Source, os.Environ()), use.Source) {
			if source.File != "" && !isMasked(s.Initial, source) {
				paths = append(paths, source.File)
			}
		}
	}
	return paths
}

// isMasked reports whether a source is a workspace file that the sandbox sees with a
// placeholder in place of the secret. The file must exist already, or else the sandbox
// could create it and choose the secret.
func isMasked(pol *policy.Policy, source policy.SecretSource) bool {
	if !source.InWorkspace {
		return false
	}
	info, err := os.Lstat(source.File)
	return err == nil && info.Mode().IsRegular() && slices.ContainsFunc(project.CredentialUses(pol.Credentials()), func(use project.SecretUse) bool {
		return use.Source.String() == source.String()
	})
}

// CheckClient checks the secret sources of a gateway's client, which a reload may have added.
func (s *Session) CheckClient(c *policy.Client) error {
	for _, doc := range c.Policy.Documents() {
		if doc.Layer != policy.Admin && s.Exposed(doc) {
			if err := s.Project.CheckClientSources(c, doc); err != nil {
				return err
			}
		}
	}
	return checkUses(c.Policy, append(project.CredentialUses(c.Policy.Credentials()), project.IssuerUses(c)...), s.Writable, s.Places.Environ)
}

// CheckSources returns an error if one of the policy's secret sources depends on a file that a sandbox
// could change. Otherwise it returns the environment and HTTP client to read them with.
func CheckSources(p *project.Project, pol *policy.Policy, writable []string) (secret.Places, error) {
	if u := pol.Upstream(); u.Password.VaultPath != "" || u.Key.VaultPath != "" {
		return secret.Places{}, fmt.Errorf("%s: the proxy's password can't come from vault(), since the way to Vault may lead through the proxy; use store()",
			u.Blocks[len(u.Blocks)-1])
	}
	uses, env := project.SecretUses(pol), os.Environ()
	// Making PATH safe takes time, and only a source that runs a command needs it. A
	// gateway always does it, because a reload may add a client with such a source.
	if len(pol.Clients()) > 0 || slices.ContainsFunc(uses, func(use project.SecretUse) bool { return use.Source.Command != nil }) {
		env = p.SafeEnvironment(writable)
	}
	uses = slices.DeleteFunc(uses, func(use project.SecretUse) bool { return isMasked(pol, use.Source) })
	return secret.Places{Environ: env, Client: dial.OwnClient(pol, env)}, checkUses(pol, uses, writable, env)
}

func checkUses(pol *policy.Policy, uses []project.SecretUse, writable, env []string) error {
	for _, use := range uses {
		if use.Source.VaultPath != "" {
			if err := pol.CheckRun(policy.RunOptions{Vault: true}); err != nil {
				return fmt.Errorf("%s: %s needs Vault, and %w", use.At, use.Owner, err)
			}
		}
		for _, path := range sourcePaths(use.Source, env) {
			if !fspath.InReach(path, writable) {
				continue
			} else if _, err := os.Lstat(path); use.Source.InWorkspace && errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s: %s takes its secret from %s, which is missing; a sandbox could create it and choose the secret\n"+
					"  put the file back, or remove that rule; postern rules shows how, if postern lend wrote it", use.At, use.Owner, path)
			}
			return fmt.Errorf("%s: %s depends on %s, which the sandbox could change; keep it outside the workspace", use.At, use.Owner, path)
		}
	}
	return nil
}

// sourcePaths returns the files that a source reads or runs, as far as its text shows.
func sourcePaths(src policy.SecretSource, env []string) []string {
	switch {
	case src.File != "":
		return []string{src.File}
	case src.VaultPath != "":
		return secret.VaultFiles(env)
	case src.Command == nil:
		return nil
	}
	paths := []string{src.Dir}
	if program, ok := environ.LookPath(env, src.Command[0]); ok {
		paths = append(paths, program)
	}
	for _, arg := range src.Command {
		for word := range strings.FieldsFuncSeq(arg, func(r rune) bool { return strings.ContainsRune(" =<\"'", r) }) {
			if rest, ok := strings.CutPrefix(word, "~/"); ok {
				word = filepath.Join(os.Getenv("HOME"), rest)
			} else if !filepath.IsAbs(word) {
				word = filepath.Join(src.Dir, word)
			}
			// Most words are not paths. An argument with a slash may name a file that is created later.
			if _, err := os.Lstat(word); err == nil || errors.Is(err, fs.ErrNotExist) && strings.Contains(arg, "/") {
				paths = append(paths, word)
			}
		}
	}
	return paths
}
