// Package protect keeps a sandbox from leaving behind what the host would run:
// git hooks and settings, agents' settings, editor tasks and the like.
//
// A Guard covers each such file that exists with a mount, of a private copy (see package
// shadow) or of itself read-only. Any change to the host's file is then the host's, and is left
// alone. A mount can't forbid a name that is absent, so the Guard also watches the workspace, and
// moves a protected name that appears uncovered into the held set, unless its content is vetted.
// It does so while the run goes on, at its end, and from a journal after a crash. The same walk
// tells which other files have changed.
package protect

import (
	"github.com/postern/postern/audit"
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
	HooksPath string `json:"hooks_path"`
	// Prepare sets these. Without it, as in the landlock posture, every protected name is only watched.
	CanMount bool   `json:"can_mount"`
	View     string `json:"view"` // as in shadow.Store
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
	// Tell gets what the user must be told, and Log each change that was kept from the host. Begin calls neither.
	Tell func(string)
	Log  func(audit.Event)
	// Record says that Log also gets every other change to the workspace's files.
	Record bool
}
