package run

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// A Posture is what a run's sandbox is made of.
type Posture string

// The postures, which docs/guides/postures.md compares.
const (
	Full     Posture = "full"
	Landlock Posture = "landlock"
)

const landlockNote = "landlock posture: the command can see other processes' command lines and which files exist, " +
	"and can't listen on a port or use /tmp; your own edits of protected files are held too, unless it is idle"

// newSandbox refuses the flags that the posture can't honour.
func (o Options) newSandbox() (*sandbox.Sandbox, error) {
	switch {
	case o.Posture == Full:
		return sandbox.New(os.Stdin, os.Stdout, os.Stderr)
	case o.Posture != Landlock:
		return nil, fmt.Errorf("there is no posture %q; --posture takes full or landlock", o.Posture)
	case o.Review.On:
		return nil, errors.New("the landlock posture can't hold changes for review, as that takes a mount; work on a copy, or use the full posture")
	case len(o.Expose) > 0:
		return nil, errors.New("the landlock posture has nothing to --expose, as nothing inside can listen; use the full posture")
	}
	return sandbox.NewLandlock(os.Stdin, os.Stdout, os.Stderr)
}

// refusal says what the landlock posture can't do, and where it was asked for.
func refusal(at policy.Position, what, why, remedy string) error {
	text := textfile.Printable(fmt.Sprintf("the landlock posture can't %s: %s", what, why))
	if at != (policy.Position{}) {
		text = at.String() + ": " + text
	}
	return fmt.Errorf("%s\n  %s, or use the full posture", text, remedy)
}

// checkPosture refuses a policy that the posture can't enforce, and takes out of l what other
// means guard there: trust covers the policy's files, and the workspace's guard covers git's.
func (s *session) checkPosture(l *sandbox.Layout) error {
	if err := s.policy.CheckPosture(string(s.Posture)); err != nil || s.Posture != Landlock {
		return err
	}
	if i := slices.IndexFunc(s.args, func(arg string) bool { return s.mask(arg) != arg }); i >= 0 {
		return refusal(policy.Position{}, fmt.Sprintf("hide the secret in word %d of the command", i+1),
			"postern's own command line can be read inside", "have a shell inside expand the variable, as in sh -c '... $NAME'")
	}
	fs := s.policy.Filesystem()
	if err := cmp.Or(s.checkPatterns(*l, "hide", fs.Hide), s.checkPatterns(*l, "protect", fs.Protect)); err != nil {
		return err
	}
	var trusted []string
	for _, doc := range s.policy.Documents() {
		if doc.Layer != policy.Admin {
			trusted = append(append(trusted, doc.Path), doc.Lists...)
		}
	}
	l.Protect = slices.DeleteFunc(l.Protect, func(path string) bool { return slices.Contains(trusted, path) })
	for _, path := range l.Protect {
		if dir := writableAround(*l, path); dir != "" {
			return refusal(policy.Position{}, "protect "+s.project.Show(path),
				fmt.Sprintf("later runs depend on it, and it is in %s, which the sandbox may write to", dir), "keep it elsewhere")
		}
	}
	return nil
}

func (s *session) checkPatterns(l sandbox.Layout, key string, blocks [][]string) error {
	home, err := realPath(s.project.Home)
	find := func(patterns ...string) []string {
		return gitignore.Find(patterns, s.project.Root, home, slices.Concat(l.Read, l.Write))
	}
	before := 0
	for _, patterns := range blocks {
		for _, path := range find(patterns...) {
			if writableAround(l, path) == "" {
				continue
			}
			i := max(0, slices.IndexFunc(patterns, func(p string) bool { return slices.Contains(find(p), path) }))
			at := describe.Where(s.policy, "filesystem."+key, slices.Concat(blocks...))[before+i]
			return refusal(at, key+" "+s.project.Show(path), "Landlock makes no exception within a directory that the sandbox may write to",
				"move it out of there, take it out of "+key)
		}
		before += len(patterns)
	}
	return err
}

// writableAround returns the directory of l that lets the sandbox change what path leads to, if there is one.
func writableAround(l sandbox.Layout, path string) string {
	route, err := fspath.Resolve(path)
	if err != nil || !route.Exists {
		return ""
	}
	for _, granted := range l.Write {
		dir, _ := realPath(granted)
		isReadOnly := func(protected string) bool {
			target, _ := realPath(protected)
			return target != "" && fspath.Within(dir, target)
		}
		if dir != "" && route.Touches(dir) && !slices.ContainsFunc(l.Protect, isReadOnly) {
			return dir
		}
	}
	return ""
}

// checkPlaceholders refuses a credential's file that would have to cover the host's, which may hold the real secret.
func (s *session) checkPlaceholders(l sandbox.Layout) error {
	for _, c := range s.policy.Credentials() {
		for _, path := range slices.Sorted(maps.Keys(c.Files)) {
			dir, _ := realPath(filepath.Dir(path))
			for _, granted := range slices.Concat(l.Read, l.Write) {
				target, _ := realPath(granted)
				if fspath.Within(path, granted) || target != "" && fspath.Within(filepath.Join(dir, filepath.Base(path)), target) {
					return refusal(c.Rule.Position(), "put a placeholder in "+s.project.Show(path),
						fmt.Sprintf("%s is granted, so the host's own file would be read", s.project.Show(granted)), "grant only the other files there")
				}
			}
		}
	}
	return nil
}

// fitPosture has variables do what a file that is shown in another's place does with mounts.
func (s *session) fitPosture(l *sandbox.Layout, f *furnishing) error {
	if s.Posture != Landlock {
		return nil
	}
	if err := s.checkPlaceholders(*l); err != nil {
		return err
	}
	l.Protect = slices.DeleteFunc(l.Protect, func(path string) bool {
		return writableAround(*l, path) != "" && slices.Contains(f.protect, path) // git's, which the guard watches
	})
	home, _ := realPath(s.project.Home)
	for path := range maps.Keys(l.Files) {
		// What the copy leaves out may be a password.
		if !fspath.WithinAny(path, append([]string{sandbox.OwnDir, "/etc/passwd", home}, s.writable...)) {
			l.Hide = append(l.Hide, path)
		}
	}
	if l.SSHAgent {
		f.env["GIT_SSH_COMMAND"] = "ssh -F " + sshSettings
	}
	// These programs take no notice of HOME or TMPDIR.
	const temp = sandbox.OwnDir + "/tmp"
	if slices.ContainsFunc(l.SlowFiles, func(file sandbox.SlowFile) bool { return slices.Contains(file.Paths, javaStorePath) }) {
		f.env["JAVA_TOOL_OPTIONS"] = "-Djava.io.tmpdir=" + temp + " -Duser.home=" + sandbox.OwnDir + "/home -Djavax.net.ssl.trustStore=" + javaStorePath
	}
	if slices.Contains(s.policy.Presets(), "claude-code") {
		f.env["CLAUDE_CODE_TMPDIR"] = temp
	}
	if !s.Quiet {
		f.notes = append(f.notes, landlockNote)
	}
	return nil
}
