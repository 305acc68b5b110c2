//go:build linux

// Package privatecopy keeps the private copies that a sandbox gets in place of protected files.
//
// A copy is mounted over the host's file or directory, so whatever changes in the copy is the
// sandbox's work, and whatever changes on the host is not. Sync compares both sides with what they
// last had in common. The host's changes are copied in. The sandbox's are copied out if they are
// harmless, and are otherwise held for postern apply. Copies last from run to run, and runs share them.
package privatecopy

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/workspace/changeset"
)

// ConfigsInside is where a sandbox must find Configs.
const ConfigsInside = "/run/postern/git-config"

// A Kind is what a copy is made of.
type Kind string

// The kinds.
const (
	Directory Kind = "directory"
	File      Kind = "file"
	// GitConfig is mounted as a link to the copy: git renames a new file into
	// place, which fails on a mount point, but it follows a link first.
	GitConfig Kind = "git-config"
)

// Rules say what may leave a copy. All must be set.
type Rules struct {
	// IsHidden is true for a file that must not be copied in, and for all in such a directory.
	IsHidden func(changeset.Place) bool
	// IsBulky is true for a directory that holds nothing to protect, and may be too large to copy.
	IsBulky func(changeset.Place) bool
	// IsProtected is false for a name whose changes are copied out as they come.
	IsProtected func(p changeset.Place, isLink bool) bool
	// IsVetted reports whether the sandbox's version of a protected file may replace the host's.
	IsVetted func(p changeset.Place, host, own changeset.Version) bool
	// IsHarmless reports whether one of git's settings may be added to the host's file, or removed.
	IsHarmless func(changeset.Place, gitconfig.Setting) bool
	// IsGitBusy reports whether git is changing the work tree, so that it is too early to judge it.
	IsGitBusy func(changeset.Place) bool
	// Report gets each change once it is held.
	Report func(Notice)
}

// A Notice tells of a change that was held.
type Notice struct {
	changeset.Change
	Data []byte   // the new content, unless it is large
	Keys []string // of git's settings that were held
	// Displaced says that the host changed the file too, and that the copy has the host's version now.
	Displaced bool
	// Leaked says that the sandbox wrote to the host's file while that was being replaced, and that this was taken back.
	Leaked bool

	isMerge bool // of what was held already with the host's changes, which is no news
}

// A Store has a workspace's copies, for one run. One goroutine at a time may use it.
type Store struct {
	Rules
	State string // the workspace's state directory
	Run   string
	Roots []string // that places are relative to
	// Passive keeps the rolling set from becoming the latest, as diff must not change what apply then takes.
	Passive bool
	// View names the set of repositories that the run can see. It sees all the copies
	// of git's settings that have the same view, and no others.
	View string
	used map[string]bool // by id
	own  tree
}

// Dir is the store in a workspace's state directory.
func Dir(state string) string { return filepath.Join(state, "shadow") }

// Configs is the part of the store that has the copies of git's settings.
func Configs(state, view string) string { return filepath.Join(Dir(state), configs(view)) }

func configs(view string) string { return "git-config" + view }

// Open makes the store's directories, if this is the first run.
func (s *Store) Open() error {
	if err := os.MkdirAll(Configs(s.State, s.View), 0o700); err != nil {
		return err
	}
	fd, err := unix.Open(Dir(s.State), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	s.own, s.used = tree(fd), map[string]bool{}
	return os.NewSyscallError("open", err)
}

// Close must follow Open.
func (s *Store) Close() { unix.Close(int(s.own)) }

// A Copy is the private copy of one file or directory.
type Copy struct {
	changeset.Place
	Kind Kind
	// Except are the bulky directories that are not copied, as the sandbox is shown the host's. The first Sync finds them.
	Except []string
	// Watch is called with each file or directory of the copy in which a change needs a Sync. It may be nil.
	Watch func(fd int)

	store   *Store
	host    tree
	id      string
	isStale bool // its record could not be saved
	synced  bool
	waiting map[string]observation
}

// Copy returns the copy of a place, which its first Sync fills. parent is a descriptor of the directory that has
// the place. Runs share a copy only if they hide the same paths within it.
func (s *Store) Copy(parent int, p changeset.Place, kind Kind, hidden []string) *Copy {
	if kind == GitConfig {
		hidden = []string{s.View}
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s/%s %q", kind, s.Roots[p.Root], p.Path, hidden))
	c := &Copy{Place: p, Kind: kind, store: s, host: tree(parent), id: fmt.Sprintf("%x", sum[:12])}
	s.used[c.id] = true
	return c
}

// PruneConfigs removes the copies of git's settings that this run has no use for, as its
// sandbox could read them all the same. No other run may be going on.
func (s *Store) PruneConfigs() {
	for _, e := range readDir(s.own, configs(s.View), nil) {
		if !s.used[e.Name()] {
			os.RemoveAll(filepath.Join(Configs(s.State, s.View), e.Name()))
			// The sandbox may have chosen the name.
			if target, _ := os.Readlink(filepath.Join(Dir(s.State), e.Name(), "copy")); path.Dir(target) == path.Join(ConfigsInside, e.Name()) {
				os.RemoveAll(filepath.Join(Dir(s.State), e.Name()))
			}
		}
	}
}

// Source is what must be mounted over the place, from Dir.
func (c *Copy) Source() string { return c.id + "/copy" }

// CanBeMounted reports whether there is a copy, though the last Sync may have failed.
func (c *Copy) CanBeMounted() bool {
	_, sourceErr := c.store.own.stat(c.Source())
	_, recordErr := c.store.own.stat(c.id + "/record.json")
	return sourceErr == nil && recordErr == nil
}

// ownPath is where a name of the copy is, from Dir. The copy's top has the name ".".
func (c *Copy) ownPath(name string) string {
	if c.Kind == GitConfig {
		return path.Join(configs(c.store.View), c.id, path.Base(string(c.Path)))
	}
	return path.Join(c.Source(), name)
}

// hostPath is where a name is, from the copy's parent on the host.
func (c *Copy) hostPath(name string) string { return path.Join(path.Base(string(c.Path)), name) }

func (c *Copy) place(name string) changeset.Place {
	return changeset.Place{Root: c.Root, Path: changeset.Path(path.Join(string(c.Path), name))}
}
