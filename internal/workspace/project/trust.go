package project

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy"
)

const formatVersion = 1

// A TrustStore is a directory with one record for each policy file that the user has approved.
type TrustStore struct{ Dir string }

type record struct {
	V      int       `json:"v"`
	Path   string    `json:"path"`
	Digest string    `json:"digest"`
	Time   time.Time `json:"time"`
}

func (s TrustStore) file(path string) string {
	return filepath.Join(s.Dir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(path))))
}

// Has reports whether path was ever trusted and not revoked since.
func (s TrustStore) Has(path string) bool { return exists(s.file(path)) }

// Digest returns the digest that was approved for path, or "" if none was.
func (s TrustStore) Digest(path string) (string, error) {
	data, err := os.ReadFile(s.file(path))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var r record
	err = json.Unmarshal(data, &r)
	switch {
	case r.V > formatVersion:
		return "", fmt.Errorf("the trust record for %s has format %d, which needs a newer postern", path, r.V)
	case err != nil || r.Path != path || r.Digest == "":
		return "", fmt.Errorf("the trust record for %s is damaged; run postern trust again", path)
	}
	return r.Digest, nil
}

// Approve records that path may be used while its content has this digest.
func (s TrustStore) Approve(path, digest string) error {
	return s.ApproveEdit(path, digest, func() error { return nil })
}

// ApproveEdit is Approve for content that edit puts in place. It does not call
// edit unless there is room for the record, and keeps the old record if edit fails.
func (s TrustStore) ApproveEdit(path, digest string, edit func() error) error {
	data, err := json.Marshal(record{formatVersion, path, digest, time.Now().UTC().Truncate(time.Second)})
	if err != nil {
		return err
	}
	return atomicfile.WriteAfter(s.file(path), append(data, '\n'), 0o600, edit)
}

// Revoke forgets path.
func (s TrustStore) Revoke(path string) error { return os.Remove(s.file(path)) }

// Writable returns the host's directories and files that a sandbox can change.
func (p *Project) Writable(pol *policy.Policy) ([]string, error) {
	paths := slices.Concat(pol.Settings().Filesystem.Write, []string{p.HomeStore()})
	for i, path := range paths {
		route, err := fspath.Resolve(path)
		if err != nil {
			return nil, err
		}
		paths[i] = route.Real
	}
	if p.isTooBroad(p.Root) {
		return paths, nil // no sandbox runs here
	}
	return slices.Concat(paths, []string{p.Root}, p.GitDirs), nil
}

// Exposed reports whether someone who can write to the writable paths could change a policy file or one of
// its lists.
func (p *Project) Exposed(doc policy.Document, writable []string) bool {
	return slices.ContainsFunc(append(doc.Lists, doc.Path), func(path string) bool { return fspath.InReach(path, writable) })
}

// TrustKey returns the name under which a file is trusted. It is the same through any symbolic link to the
// file's directory.
func TrustKey(path string) string {
	if dir, err := fspath.Resolve(filepath.Dir(path)); err == nil {
		return filepath.Join(dir.Real, filepath.Base(path))
	}
	return path
}

// CheckTrust returns an error if a file of the policy is not trusted, or holds something that it may not.
// exposed reports which files a sandbox may have written. If approve is set, their current content counts as
// trusted.
func (p *Project) CheckTrust(pol *policy.Policy, flags Flags, exposed func(policy.Document) bool, approve bool) error {
	if !approve && flags.Policy == "" && !mayExist(p.Policy()) && p.Trust.Has(p.Policy()) {
		return fmt.Errorf("%s was trusted and is gone\n  put it back, or to go on without it: postern trust --revoke", p.Show(p.Policy()))
	}
	for _, doc := range pol.Documents() {
		if doc.Layer == policy.Admin {
			continue // it is root's, or signed
		}
		if exposed(doc) {
			if err := p.CheckSources(pol, doc); err != nil {
				return err
			}
		}
		if approve {
			continue
		}
		if err := p.checkDigest(doc, exposed(doc)); err != nil {
			return err
		}
	}
	return nil
}

// ServingExposure returns the paths that postern serve takes a sandbox to have been able to change, and the policy
// files that it needs trust for. A file that is named on the command line is the user's own choice, unless a
// sandbox has run in its workspace. A postern.hcl that was merely found could be anybody's, and always needs trust.
func (p *Project) ServingExposure(flags Flags, writable []string) ([]string, func(policy.Document) bool) {
	if !p.HasHadSandbox() {
		writable = nil
	}
	return writable, func(doc policy.Document) bool {
		return doc.Layer == policy.Project && flags.Policy == "" || p.Exposed(doc, writable)
	}
}

// WouldStop returns the error with which postern run would refuse the policy as untrusted, or nil. With
// flags.Serving it answers for postern serve.
func (p *Project) WouldStop(pol *policy.Policy, flags Flags) error {
	writable, err := p.Writable(pol)
	if err != nil {
		return err
	}
	exposed := func(doc policy.Document) bool { return p.Exposed(doc, writable) }
	if flags.Serving {
		_, exposed = p.ServingExposure(flags, writable)
	}
	return p.CheckTrust(pol, flags, exposed, false)
}

// checkDigest checks a file against its trust record. Once trusted, a file is checked even if it is not
// exposed, because a sandbox in another workspace may be able to write it.
func (p *Project) checkDigest(doc policy.Document, exposed bool) error {
	digest, err := p.Trust.Digest(TrustKey(doc.Path))
	switch {
	case err != nil:
		return err
	case digest == "" && exposed:
		return p.untrusted(doc, "is not trusted yet")
	case digest != "" && digest != doc.Digest && len(doc.Lists) > 0:
		return p.untrusted(doc, "or a list that it names has changed since it was trusted")
	case digest != "" && digest != doc.Digest:
		return p.untrusted(doc, "has changed since it was trusted")
	}
	return nil
}

func (p *Project) untrusted(doc policy.Document, problem string) error {
	command := "postern trust"
	if doc.Path != p.Policy() {
		command += " " + explain.ShellQuote(doc.Path)
	}
	return fmt.Errorf("%s %s\n  to review it and go on: %s", p.Show(doc.Path), problem, command)
}

// CheckSources refuses what a policy file may not contain if the sandbox can write to it: a bundle, an
// upstream block, an approver, an export, a database, and secrets from anywhere but env() and store().
func (p *Project) CheckSources(pol *policy.Policy, doc policy.Document) error {
	// A bundle may contain everything that this file may not.
	for _, s := range pol.Settings().Subscriptions {
		if s.At.Path == doc.Path {
			return fmt.Errorf("%s: a bundle's signer can do all that you can, so its block can't be in a policy that the sandbox can write to\n  keep that policy and its lists outside the workspace", s.At)
		}
	}
	refuse := func(at policy.Position, why, what string) error {
		return fmt.Errorf("%s: %s\n  move %s to %s", at, why, what, p.Show(p.UserPolicy()))
	}
	const writable = "a policy that the sandbox can write to"
	for _, at := range pol.Upstream().Blocks {
		if at.Path == doc.Path {
			return fmt.Errorf("%w, and keep its files outside the workspace",
				refuse(at, "upstream decides whom postern believes, so it can't be in a policy, or name a file, that the sandbox can write to", "it"))
		}
	}
	if at := pol.Settings().Approver.At; at.Path == doc.Path {
		return refuse(at, "an approver answers for you, so it can't be in "+writable, "it")
	}
	for _, e := range pol.Settings().Exports {
		if e.At.Path == doc.Path {
			return refuse(e.At, "an export sends the log away, so it can't be in "+writable, "it")
		}
	}
	db := pol.Settings().Database
	if db != nil && db.At.Path == doc.Path {
		return refuse(db.At, "a database holds tokens and approvals, so it can't be in "+writable, "it")
	}
	for _, c := range pol.Credentials() {
		switch at := c.Rule.Position(); {
		case at.Path != doc.Path:
		case slices.ContainsFunc(c.Sources, func(s policy.SecretSource) bool { return usesUsersRights(s) && !s.InWorkspace }):
			return refuse(at, writable+" may take secrets only from env() and store(), or from a key of a file in the workspace", c.Rule.ID())
		case db != nil && c.Cookies != nil:
			// A database stores a sign-in under its name alone, so the file could claim another policy's and pass its cookies in.
			return refuse(at, "with a database, cookies can't be in "+writable, c.Rule.ID())
		}
	}
	for _, c := range pol.SSH() {
		if at := c.Rule.Position(); at.Path == doc.Path && (c.Agent || slices.ContainsFunc(c.Sources(), usesUsersRights)) {
			return refuse(at, writable+" may take an SSH key only from env() and store(), and not from a file or your agent", c.Rule.ID())
		}
	}
	for _, c := range pol.Signing() {
		if at := c.Rule.Position(); at.Path == doc.Path && (c.UsesProgram() || slices.ContainsFunc(c.Sources(), usesUsersRights)) {
			return refuse(at, writable+" may take a signing key only from env() and store(), and not from a file, your agent or gpg", c.Rule.ID())
		}
	}
	for _, c := range pol.Clients() {
		if err := p.CheckClientSources(c, doc); err != nil {
			return err
		}
	}
	return nil
}

// usesUsersRights reports whether a source would let the policy's author read, or run, whatever the user can.
func usesUsersRights(s policy.SecretSource) bool { return s.Env == "" && s.Store == "" }

// MayBePlanted reports whether a sandbox could have put a program at path: either one that can write to
// writable, or one in another workspace.
func (p *Project) MayBePlanted(path string, writable []string) bool {
	route, err := fspath.Resolve(path)
	return err != nil || route.Touches(writable...) || p.InAnyWorkspace(route.Real)
}

// SafeEnvironment returns the host's environment without the PATH entries in which a sandbox could have
// planted a program.
func (p *Project) SafeEnvironment(writable []string) []string {
	env := os.Environ()
	dirs := slices.DeleteFunc(environ.Path(env), func(dir string) bool { return p.MayBePlanted(dir, writable) })
	return append(env, "PATH="+strings.Join(dirs, string(os.PathListSeparator)))
}

// CheckClientSources is CheckSources for one of a gateway's clients.
func (p *Project) CheckClientSources(c *policy.Client, doc policy.Document) error {
	for _, use := range IssuerUses(c) {
		if c.At.Path == doc.Path && usesUsersRights(use.Source) {
			return fmt.Errorf("%s: a policy that the sandbox can write to may take secrets only from env() and store()\n  move client %q to %s",
				c.At, c.Name, p.Show(p.UserPolicy()))
		}
	}
	return p.CheckSources(c.Policy, doc)
}
