package run

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/postern/postern/internal/agent/settings"
	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/run/truststore"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// A Posture names the set of kernel features that confine a command.
type Posture string

// Full uses namespaces, Landlock and seccomp. Nested lets the command make namespaces of its own, and so does
// without Landlock's rules for files. The weaker Landlock is for hosts that have no
// user namespaces. docs/guides/postures.md compares them.
const (
	Full     Posture = "full"
	Nested   Posture = "nested"
	Landlock Posture = "landlock"
)

// hasNamespaces reports whether the sandbox has mounts, processes and a network of its own.
func (p Posture) hasNamespaces() bool { return p == Full || p == Nested }

const landlockNote = "landlock posture: the command can see other processes' command lines and which files exist, " +
	"and can't listen on a port or use /tmp; your own edits of protected files are held too, unless it is idle"

// newSandbox starts a sandbox, or refuses flags that its posture can't honour.
func newSandbox(o Options) (*sandbox.Sandbox, error) {
	switch {
	case runtime.GOOS != "linux":
		return nil, errors.New("run needs Linux, whose kernel makes the sandbox\n" +
			"  here, put the command in a container whose only way out is: postern serve\n" +
			"  docs/reference/platforms.md has the steps")
	case o.Posture.hasNamespaces():
		return sandbox.New(os.Stdin, os.Stdout, os.Stderr)
	case o.Posture != Landlock:
		return nil, fmt.Errorf("there is no posture %q; --posture takes full, nested or landlock", o.Posture)
	case o.Review.On:
		return nil, errors.New("the landlock posture can't hold changes for review, as that takes a mount; work on a copy, or use the full posture")
	case len(o.Expose) > 0:
		return nil, errors.New("the landlock posture has nothing to --expose, as nothing inside can listen; use the full posture")
	}
	return sandbox.NewLandlock(os.Stdin, os.Stdout, os.Stderr)
}

// landlockError says what the landlock posture can't do, and where the policy asks for it.
func landlockError(at policy.Position, what, why, remedy string) error {
	text := textfile.Printable(fmt.Sprintf("the landlock posture can't %s: %s", what, why))
	if at != (policy.Position{}) {
		text = at.String() + ": " + text
	}
	return fmt.Errorf("%s\n  %s, or use the full posture", text, remedy)
}

// checkPosture refuses a policy that the posture can't enforce. The landlock posture can't
// make the policy's own files read-only, and relies on the trust check to catch a change to them.
func (r *runner) checkPosture() error {
	l := &r.layout
	if r.opts.Posture == Nested {
		r.allowNesting()
	}
	if err := r.Initial.CheckRun(policy.RunOptions{Posture: string(r.opts.Posture)}); err != nil || r.opts.Posture != Landlock {
		return err
	}
	if i := slices.IndexFunc(r.args, func(arg string) bool { return r.Mask(arg) != arg }); i >= 0 {
		return landlockError(policy.Position{}, fmt.Sprintf("hide the secret in word %d of the command", i+1),
			"postern's own command line can be read inside", "have a shell inside expand the variable, as in sh -c '... $NAME'")
	}
	if slices.ContainsFunc(r.Env, func(arg string) bool { return r.Mask(arg) != arg }) {
		return landlockError(policy.Position{}, "hide the secret in --env", "postern's own command line can be read inside", "leave it out")
	}
	fs := r.settings.Filesystem
	if err := cmp.Or(r.checkPatterns(*l, "hide", fs.Hide), r.checkPatterns(*l, "protect", fs.Protect)); err != nil {
		return err
	}
	var trusted []string
	for _, doc := range r.Initial.Documents() {
		if doc.Layer != policy.Admin {
			trusted = append(append(trusted, doc.Path), doc.Lists...)
		}
	}
	l.Protect = slices.DeleteFunc(l.Protect, func(path string) bool { return slices.Contains(trusted, path) })
	for _, path := range l.Protect {
		if dir := writableAround(*l, path); dir != "" {
			return landlockError(policy.Position{}, "protect "+r.Project.Show(path),
				fmt.Sprintf("later runs depend on it, and it is in %s, which the sandbox may write to", dir), "keep it elsewhere")
		}
	}
	return nil
}

// checkPatterns refuses a hide or protect pattern that matches a file in a writable directory.
func (r *runner) checkPatterns(l sandbox.Layout, key string, blocks [][]string) error {
	home, err := fspath.Real(r.Project.Home)
	find := func(patterns ...string) []string {
		return gitignore.Find(patterns, r.Project.Root, home, slices.Concat(l.Read, l.Write))
	}
	before := 0
	for _, patterns := range blocks {
		for _, path := range find(patterns...) {
			if writableAround(l, path) == "" {
				continue
			}
			i := max(0, slices.IndexFunc(patterns, func(p string) bool { return slices.Contains(find(p), path) }))
			at := describe.Where(r.Initial, "filesystem."+key, slices.Concat(blocks...))[before+i]
			return landlockError(at, key+" "+r.Project.Show(path), "Landlock makes no exception within a directory that the sandbox may write to",
				"move it out of there, take it out of "+key)
		}
		before += len(patterns)
	}
	return err
}

// writableAround returns the writable directory through which the sandbox could change the file at path, or "".
func writableAround(l sandbox.Layout, path string) string {
	route, err := fspath.Resolve(path)
	if err != nil || !route.Exists {
		return ""
	}
	for _, granted := range l.Write {
		dir, _ := fspath.Real(granted)
		isReadOnly := func(protected string) bool {
			target, _ := fspath.Real(protected)
			return target != "" && fspath.Within(dir, target)
		}
		if dir != "" && route.Touches(dir) && !slices.ContainsFunc(l.Protect, isReadOnly) {
			return dir
		}
	}
	return ""
}

// checkPlaceholders refuses a credential's file that would have to cover the host's, which may hold the real secret.
func (r *runner) checkPlaceholders(l sandbox.Layout) error {
	for _, c := range r.Initial.Credentials() {
		for _, path := range slices.Sorted(maps.Keys(c.Files)) {
			dir, _ := fspath.Real(filepath.Dir(path))
			for _, granted := range slices.Concat(l.Read, l.Write) {
				target, _ := fspath.Real(granted)
				if fspath.Within(path, granted) || target != "" && fspath.Within(filepath.Join(dir, filepath.Base(path)), target) {
					return landlockError(c.Rule.Position(), "put a placeholder in "+r.Project.Show(path),
						fmt.Sprintf("%s is granted, so the host's own file would be read", r.Project.Show(granted)), "grant only the other files there")
				}
			}
		}
	}
	return nil
}

// adaptToLandlock makes up for the landlock posture's lack of mounts. A generated file can't
// cover the host's there, so the host's is hidden and variables point programs to the new one.
func (r *runner) adaptToLandlock(plan *provision.Plan) error {
	l := &r.layout
	if err := r.checkPlaceholders(*l); err != nil {
		return err
	}
	l.Protect = slices.DeleteFunc(l.Protect, func(path string) bool {
		return writableAround(*l, path) != "" && slices.Contains(plan.Protect, path) // These are git's, and the guard watches them.
	})
	home, _ := fspath.Real(r.Project.Home)
	for path := range l.Files {
		// The host's version may have a password that the copy leaves out.
		if !fspath.WithinAny(path, append([]string{sandbox.OwnDir, home}, r.Writable...)) {
			l.Hide = append(l.Hide, path)
		}
	}
	if l.SSHAgent {
		plan.Env["GIT_SSH_COMMAND"] = "ssh -F " + sshSettings
	}
	// These programs ignore HOME or TMPDIR.
	const temp = sandbox.OwnDir + "/tmp"
	if slices.ContainsFunc(l.LazyFiles, func(file sandbox.LazyFile) bool { return slices.Contains(file.Paths, truststore.JavaStorePath) }) {
		plan.Env["JAVA_TOOL_OPTIONS"] = "-Djava.io.tmpdir=" + temp + " -Duser.home=" + sandbox.OwnDir + "/home -Djavax.net.ssl.trustStore=" + truststore.JavaStorePath
	}
	settings.SetTempDir(plan.Env, r.settings.Presets, temp)
	plan.Notes = append(plan.Notes, landlockNote)
	return nil
}
