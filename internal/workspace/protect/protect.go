// Package protect stops a sandbox from leaving behind files that the host would later run,
// such as git hooks, git's settings, agents' settings and editor tasks.
//
// A [Guard] works in two ways. It mounts a cover over each protected file that exists: either a
// private copy (see package privatecopy) or the file itself, read-only. Any change to the real file
// must then come from the host, and is left alone.
//
// A mount can't forbid a name that does not exist yet, so the Guard also watches the workspace. When
// a protected name appears without a cover, the Guard moves it into a changeset.Set for the user to
// review, unless its content is vetted: the user has had it before, or it is in one of the user's
// commits. This happens during the run, at its end, and from a journal after a crash.
//
// The same walk records which other files have changed, and finds the files of secrets, over which
// it mounts a mask (see package mask).
package protect

import (
	"strconv"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/sandbox"
)

// A Scope says what a run protects.
type Scope struct {
	Run   string   `json:"run"`
	Roots []string `json:"roots"` // the workspace, and git directories outside it
	Home  string   `json:"home"`
	// IsShare says that Roots is a directory besides the workspace. Run is then a ShareRun. Such a Guard makes no
	// private copies, so its covers are read-only.
	IsShare bool `json:"is_share,omitempty"`
	// Patterns and Unprotect are the policy's protect and unprotect lists.
	Patterns  [][]string `json:"patterns"`
	Unprotect [][]string `json:"unprotect"`
	// Mounted are the paths that are read-only in the sandbox, so that any change to them is the host's.
	// Hidden are those among them that the sandbox can't read either.
	Mounted []string `json:"mounted"`
	Hidden  []string `json:"hidden"`
	// HooksPath is core.hooksPath from the user's global git settings, if it is set.
	HooksPath string `json:"hooks_path"`
	// Signs is true if those settings have git sign commits or tags.
	Signs   bool    `json:"signs,omitempty"`
	Secrets Secrets `json:"-"`
	// SecretsOnly is for a sandbox that can't change the host's workspace. The Guard then only masks secrets,
	// and keeps no journal.
	SecretsOnly bool `json:"-"`
	// Nested is sandbox.Layout.Nested.
	Nested bool `json:"nested,omitempty"`
	// Prepare sets these two, except for a share. If it is not called, as in the landlock posture, protected files
	// are watched but not covered.
	CanMount bool   `json:"can_mount"`
	View     string `json:"view"` // as in privatecopy.Store
}

// shareMark separates a run's ID from the number of one of its shares.
const shareMark = "+"

// ShareRun returns Scope.Run for the nth directory that a run shares.
func ShareRun(run string, n int) string { return run + shareMark + strconv.Itoa(n) }

// Secrets holds the policy's changes to the built-in list of files that are masked.
type Secrets struct {
	// Reveal and Hide are the policy's lists. The Guard applies Hide only to files that appear during the
	// run.
	Reveal, Hide [][]string
	// Placeholders maps a file's path and a key in that file to the credential placeholder that replaces its
	// value.
	Placeholders map[string]map[string]string
	// DatabaseURL is as in mask.Masker.
	DatabaseURL func(value string) string
}

// A SecretsError reports secrets in the workspace of a sandbox that can't mount masks over them.
type SecretsError struct{ Files string }

func (e *SecretsError) Error() string {
	return "the landlock posture can't hide the secrets in " + textfile.Printable(e.Files) +
		"\n  move them out of the workspace, add them to reveal in the policy's filesystem block, or use the full posture"
}

// A Sandbox is what a Guard needs of a sandbox.Sandbox.
type Sandbox interface {
	SetShadows([]sandbox.Shadow) error
	Activity() (text string, asleep bool)
	MayHold(inodes func() map[uint64]bool) (holds, sure bool)
}

// A Host gives a Guard its directories, and its callbacks into the rest of the run.
type Host struct {
	State string // the workspace's state directory
	Dir   string // the user's current directory, for the commands that they are told
	// Ledger is the directory, shared by all workspaces, that records what may have been written by a
	// sandbox.
	Ledger string
	// Environ is the host's environment, with a PATH on which no sandbox has planted a git.
	Environ func() []string
	// MayBePlanted reports whether a sandbox could have written to a path.
	MayBePlanted func(path string) bool
	// Trusted reports whether the user has trusted the policy at path as it is.
	Trusted func(path string) bool
	// HasPushed reports whether the sandbox may have pushed to a remote.
	HasPushed func() bool
	// EnableShim is called with "git" or "rm" before a mount that would make that program fail without its
	// shim.
	EnableShim func(program string)
	// Masked is called with all the masked paths, before any new mask is mounted.
	Masked func(paths []string) error
	// Stop ends the sandbox. The Guard calls it when it can't hide a secret.
	Stop func(error)
	// Tell shows the user a notice, and Log records a change that was kept from the host. Begin calls
	// neither.
	Tell func(string)
	Log  func(audit.Event)
	// Quiet puts off the notice of which files are masked until a run without it.
	Quiet bool
	// Record makes the Guard also Log every other change to the workspace's files.
	Record bool
}
