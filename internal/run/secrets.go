package run

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/mask"
	"github.com/postern/postern/internal/workspace/protect"
	"github.com/postern/postern/policy"
)

// secretFiles says what the policy has to do with the workspace's files of secrets.
func (s *session) secretFiles() protect.Secrets {
	files := s.policy.Filesystem()
	secrets := protect.Secrets{Reveal: files.Reveal, Hide: files.Hide, Placeholders: map[string]map[string]string{}}
	for _, c := range s.policy.Credentials() {
		for _, source := range c.Sources {
			if !source.InWorkspace {
				continue
			}
			if secrets.Placeholders[source.File] == nil {
				secrets.Placeholders[source.File] = map[string]string{}
			}
			secrets.Placeholders[source.File][source.Key] = s.broker.PlaceholderFor(source)
		}
	}
	return secrets
}

// isMaskedSource reports whether a secret's file stays in view, with a placeholder for
// the secret. It must exist, or the sandbox could make it and choose the secret.
func isMaskedSource(pol *policy.Policy, source policy.SecretSource) bool {
	if !source.InWorkspace {
		return false
	}
	info, err := os.Lstat(source.File)
	return err == nil && info.Mode().IsRegular() && slices.ContainsFunc(pol.Credentials(), func(c *policy.Credential) bool {
		return slices.ContainsFunc(c.Sources, func(o policy.SecretSource) bool { return o.String() == source.String() })
	})
}

// maskedGitDir is where git's settings for the masked files are, below the shims' directory. They
// can't be among its other files, since they are known only later, and change during the run.
func (s *session) maskedGitDir() string { return ".git-" + s.id }

// copyAttributes and copyFilter keep git from taking a copy that the sandbox has made of a masked file.
const copyAttributes = ".env* filter=postern-copy\n*.env filter=postern-copy\n.npmrc* filter=postern-copy\n*.tfvars* filter=postern-copy\n"

var copyFilter = []gitconfig.Setting{
	{Section: "filter", Subsection: "postern-copy", Name: "required", Value: "true"},
	{Section: "filter", Subsection: "postern-copy", Name: "smudge", Value: "cat"},
	{
		Section: "filter", Subsection: "postern-copy", Name: "clean",
		Value: `if grep -qs "^` + mask.Mark + `" %f; then echo postern: %f has placeholders from a masked file, so delete it or ignore it >&2; exit 1; fi; cat`,
	},
}

// tellGitOfMasks has git inside pass over masked files, as it does over hidden ones.
func (s *session) tellGitOfMasks(paths []string) (err error) {
	if s.gitInside == nil || s.shimStore == "" {
		return nil
	}
	g, inside := *s.gitInside, filepath.Join(shimDir, s.maskedGitDir())
	g.files, g.settings, g.covered.Hide = maps.Clone(g.files), nil, slices.Concat(g.covered.Hide, paths)
	g.files[gitAttributes.path()] = slices.Concat([]byte(copyAttributes), g.files[gitAttributes.path()])
	g.settings = slices.Clone(copyFilter)
	g.passOverCovers(inside)
	g.files[inside+"/config"] = gitconfig.Format(g.settings)
	for _, path := range slices.Sorted(maps.Keys(g.files)) {
		if rel, ok := fspath.Below(path, shimDir); ok {
			err = errors.Join(err, writeQuickly(filepath.Join(s.shimStore, rel), g.files[path]))
		}
	}
	return err
}

// writeQuickly replaces a file that need not outlast a crash.
func writeQuickly(path string, data []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path+".new", data, 0o600), os.Rename(path+".new", path))
}
