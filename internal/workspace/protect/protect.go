// Package protect keeps a sandbox from leaving behind what the host would run:
// git hooks and settings, agents' settings, editor tasks and the like.
//
// A Guard covers each such file that exists with a mount, of a private copy (see package
// shadow) or of itself read-only. Any change to the host's file is then the host's, and is left
// alone. A mount can't forbid a name that is absent, so the Guard also watches the workspace, and
// moves a protected name that appears uncovered into the held set, unless its content is vetted.
// It does so while the run goes on, at its end, and from a journal after a crash. The same walk
// tells which other files have changed, and finds the files of secrets, which get a mask (see package mask).
package protect

import (
	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/sandbox"
)

// A Scope says what a run protects.
type Scope struct {
	Run   string   `json:"run"`
	Roots []string `json:"roots"` // the workspace, and git directories outside it
	Home  string   `json:"home"`
	// Patterns and Unprotect are as in policy.Filesystem.
	Patterns  [][]string `json:"patterns"`
	Unprotect [][]string `json:"unprotect"`
	// Mounted are read-only inside, so that any change is the host's. Hidden are those of them that must not be read.
	Mounted []string `json:"mounted"`
	Hidden  []string `json:"hidden"`
	// HooksPath is what the user's own git settings say, if anything.
	HooksPath string  `json:"hooks_path"`
	Secrets   Secrets `json:"-"`
	// SecretsOnly is for a sandbox that can't change the host's workspace. Nothing is protected then, and there is no journal.
	SecretsOnly bool `json:"-"`
	// Prepare sets these. Without it, as in the landlock posture, every protected name is only watched.
	CanMount bool   `json:"can_mount"`
	View     string `json:"view"` // as in shadow.Store
}

// Secrets say which files are masked besides the well-known ones, and which of those are not.
type Secrets struct {
	// Reveal and Hide are as in policy.Filesystem. Hide counts for names that appear during the run.
	Reveal, Hide [][]string
	// Placeholders are those of credentials, by a file's path and a name in it.
	Placeholders map[string]map[string]string
}

// A SecretsError says that there are secrets in the workspace, and that the sandbox can have no mask.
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

// A Host is what a Guard needs from outside.
type Host struct {
	State string // the workspace's state directory
	Dir   string // the user's current directory, for the commands that they are told
	// Ledger is a directory for what all workspaces have learnt about who wrote what.
	Ledger string
	// Environ is the host's environment, with a PATH on which no sandbox has planted a git.
	Environ func() []string
	// MayBePlanted reports whether a sandbox could have written to a path.
	MayBePlanted func(path string) bool
	// Trusted reports whether the user has trusted the policy at path as it is.
	Trusted func(path string) bool
	// HasPushed reports whether the sandbox may have pushed to a remote.
	HasPushed func() bool
	// EnableShim is called before a mount is made that would stop git or rm, with that program's name.
	EnableShim func(program string)
	// Masked gets the paths that have a mask, before any more of them is mounted.
	Masked func(paths []string) error
	// Stop ends the sandbox, as a secret can't be hidden from it.
	Stop func(error)
	// Tell gets what the user must be told, and Log each change that was kept from the host. Begin calls neither.
	Tell func(string)
	Log  func(audit.Event)
	// Record says that Log also gets every other change to the workspace's files.
	Record bool
}
