package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// inReach reports whether the sandbox decides what is found at path. A path
// that can't be followed counts as in reach.
func inReach(path string, writable []string) bool {
	route, err := fspath.Resolve(path)
	return err != nil || route.Touches(writable...)
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	route, err := fspath.Resolve(path)
	return route.Real, err
}

// checkOwnFiles refuses a run that could change postern's settings, state or log.
func (s *session) checkOwnFiles() error {
	for _, dir := range []string{s.project.ConfigDir, s.project.StateDir} {
		route, err := fspath.Resolve(dir)
		if err != nil {
			return err
		}
		for _, w := range s.writable {
			if route.Touches(w) || fspath.Within(w, route.Real) && !s.isHomeStore(w) {
				return fmt.Errorf("the sandbox can't be let write to %s: postern's own files are in %s", w, s.project.Show(dir))
			}
		}
	}
	if s.Log == "" {
		return nil
	}
	if inReach(s.Log, s.writable) {
		return fmt.Errorf("the log can't be %s, where the sandbox could change it; choose a place outside the workspace", s.project.Show(s.Log))
	}
	log, err := os.Stat(s.Log)
	for _, stream := range []*os.File{os.Stdin, os.Stdout, os.Stderr} {
		if info, streamErr := stream.Stat(); err == nil && streamErr == nil && os.SameFile(log, info) {
			return fmt.Errorf("the log can't be %s, which the sandbox has as a standard stream", s.project.Show(s.Log))
		}
	}
	return nil
}

func (s *session) isHomeStore(path string) bool {
	store, err := realPath(s.project.HomeStore())
	return err == nil && store == path
}

// sourceEnvironment is what secret sources get. Making it safe takes time, and only a command needs that.
func sourceEnvironment(p *project.Project, pol *policy.Policy, writable []string) []string {
	// A reload may bring a gateway a client that has one.
	if len(pol.Clients()) > 0 || slices.ContainsFunc(secretsOf(pol), func(s secretUse) bool { return s.source.Command != nil }) {
		return p.SafeEnvironment(writable)
	}
	return os.Environ()
}

// CheckSources refuses a source that depends on a file that the sandbox could write to.
func CheckSources(p *project.Project, pol *policy.Policy) error {
	writable, err := p.Writable(pol)
	if err != nil {
		return err
	}
	return checkSources(pol, writable, sourceEnvironment(p, pol, writable))
}

// A secretUse is a place in the policy that names a secret.
type secretUse struct {
	source policy.SecretSource
	owner  string
	at     policy.Position
}

func credentialSecrets(credentials []*policy.Credential) (uses []secretUse) {
	for _, c := range credentials {
		for _, source := range c.Sources {
			uses = append(uses, secretUse{source, c.Rule.ID(), c.Rule.Position()})
		}
	}
	return uses
}

func issuerSecrets(c *policy.Client) (uses []secretUse) {
	for _, t := range c.Tokens {
		if t.Bearer != nil {
			uses = append(uses, secretUse{*t.Bearer, "client." + c.Name, c.At})
		}
	}
	return uses
}

func secretsOf(pol *policy.Policy) []secretUse {
	uses := credentialSecrets(pol.Credentials())
	for _, c := range pol.SSH() {
		for _, source := range c.Sources() {
			uses = append(uses, secretUse{source, c.Rule.ID(), c.Rule.Position()})
		}
	}
	for _, c := range pol.Clients() {
		uses = slices.Concat(uses, credentialSecrets(c.Credentials()), issuerSecrets(c))
	}
	u := pol.Upstream()
	if u.User != "" {
		uses = append(uses, secretUse{u.Password, "upstream", u.Blocks[len(u.Blocks)-1]})
	}
	if u.Certificate != "" {
		at := u.Blocks[len(u.Blocks)-1]
		uses = append(uses, secretUse{u.Key, "upstream", at}, secretUse{policy.SecretSource{File: u.Certificate}, "upstream", at})
	}
	for _, e := range pol.Exports() {
		if e.Token != nil {
			uses = append(uses, secretUse{*e.Token, "export." + e.Name, e.At})
		}
	}
	if d, ok := pol.Database(); ok {
		uses = append(uses, secretUse{d.URL, "database", d.At}, secretUse{d.Key, "database", d.At})
	}
	a := pol.Approver()
	if a.Token != nil {
		uses = append(uses, secretUse{*a.Token, "approver", a.At})
	}
	if a.Command != nil {
		// It is run as a secret's command is, and must be as far from the sandbox.
		uses = append(uses, secretUse{policy.SecretSource{Command: a.Command, Dir: a.Dir}, "approver", a.At})
	}
	return uses
}

func checkSources(pol *policy.Policy, writable, env []string) error {
	if u := pol.Upstream(); u.Password.VaultPath != "" || u.Key.VaultPath != "" {
		return fmt.Errorf("%s: the proxy's password can't come from vault(), since the way to Vault may lead through the proxy; use store()",
			u.Blocks[len(u.Blocks)-1])
	}
	return checkUses(pol, slices.DeleteFunc(secretsOf(pol), func(use secretUse) bool { return isMaskedSource(pol, use.source) }), writable, env)
}

func checkUses(pol *policy.Policy, uses []secretUse, writable, env []string) error {
	for _, s := range uses {
		if s.source.VaultPath != "" {
			if err := pol.CheckVault(); err != nil {
				return fmt.Errorf("%s: %s needs Vault, and %w", s.at, s.owner, err)
			}
		}
		for _, path := range sourcePaths(s.source, env) {
			if inReach(path, writable) {
				return fmt.Errorf("%s: %s depends on %s, which the sandbox could change; keep it outside the workspace",
					s.at, s.owner, path)
			}
		}
	}
	return nil
}

// sourcePaths returns the files that a source reads or runs, as far as can be seen.
func sourcePaths(src policy.SecretSource, env []string) []string {
	if src.File != "" {
		return []string{src.File}
	}
	if src.VaultPath != "" {
		return secret.VaultFiles(env)
	}
	if src.Command == nil {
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
			// Most words are no paths. One that has a slash may name a file yet to come.
			if _, err := os.Lstat(word); err == nil || errors.Is(err, fs.ErrNotExist) && strings.Contains(arg, "/") {
				paths = append(paths, word)
			}
		}
	}
	return paths
}
