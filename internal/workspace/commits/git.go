package commits

import (
	"context"
	"crypto/sha256"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/changeset"
)

// gitTimeout bounds one git command, because a sandbox can put a pipe among the objects.
const gitTimeout = time.Minute

var errNoGit = errors.New("git is not installed outside the workspace")

// makeEmptyRepo creates the empty repositories that git runs in, one for each object format.
// They are in the state directory, which no sandbox can write to.
func (r *Repo) makeEmptyRepo() error {
	return errors.Join(r.isolated("sha1").Init(false), r.isolated("sha256").Init(true))
}

func (r *Repo) isolated(format string) *gitdir.Isolated {
	return &gitdir.Isolated{Program: r.host.Git, Dir: filepath.Join(r.set.Dir(), emptyRepo, format)}
}

// A git runs commands that can read the objects of both sides, and that write new objects to the host's. It
// keeps its first error, after which its commands do nothing.
type git struct {
	*gitdir.Isolated
	zero string // the all-zero ID, which means no object
	err  error
}

func (r *Repo) newGit() *git {
	g := &git{Isolated: r.isolated("sha1"), zero: strings.Repeat("0", 40), err: r.makeEmptyRepo()}
	if g.Program == "" {
		g.err = errNoGit
	}
	if slices.ContainsFunc(slices.Concat(r.base.refs().ids(), r.run.refs().ids()), func(id string) bool { return len(id) == 2*sha256.Size }) {
		g.Isolated, g.zero = r.isolated("sha256"), strings.Repeat("0", 2*sha256.Size)
	}
	stores := slices.DeleteFunc([]string{r.set.Abs(r.place("objects")), r.heldPath("objects")}, func(dir string) bool {
		route, err := fspath.Resolve(dir)
		return err != nil || !route.IsDir
	})
	g.Env = []string{"GIT_SHALLOW_FILE=" + r.appliedPath("shallow")}
	if g.Objects = filepath.Join(g.Dir, "objects"); len(stores) > 0 {
		g.Objects = stores[0]
	}
	if len(stores) > 1 {
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(stores[1])
		g.Env = append(g.Env, `GIT_ALTERNATE_OBJECT_DIRECTORIES="`+quoted+`"`)
	}
	return g
}

// heldPath returns where the set keeps the run's version of a file.
func (r *Repo) heldPath(name string) string {
	p := r.place(name)
	return filepath.Join(r.set.Upper(p.Root), string(p.Path))
}

// appliedPath returns the run's version of a file if it wrote one, and otherwise the host's.
func (r *Repo) appliedPath(name string) string {
	if c, _ := r.set.Find(r.place(name)); c.New.Type == changeset.File {
		return r.heldPath(name)
	}
	return r.set.Abs(r.place(name))
}

func (g *git) try(env []string, input string, args ...string) (string, error) {
	if g.err != nil {
		return "", g.err
	}
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	out, err := g.Run(ctx, env, input, args...)
	return strings.TrimSuffix(out, "\n"), err
}

func (g *git) run(input string, args ...string) (out string) {
	out, g.err = g.try(nil, input, args...)
	return out
}

// withIndex is run for a command that works on an index file.
func (g *git) withIndex(index, input string, args ...string) (out string) {
	out, g.err = g.try([]string{"GIT_INDEX_FILE=" + index}, input, args...)
	return out
}

// contains reports whether ancestor is commit or one of its ancestors. It is true for an empty ancestor.
func (g *git) contains(commit, ancestor string) bool {
	if ancestor == "" || ancestor == commit {
		return true
	}
	_, err := g.try(nil, "", "merge-base", "--is-ancestor", ancestor, commit)
	return err == nil
}
