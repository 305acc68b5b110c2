package commits

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/changeset"
)

// patience bounds one git command, as a sandbox can put a pipe among the objects.
const patience = time.Minute

// The caches that a sandbox could have forged are not used.
const emptyConfig = "[core]\nrepositoryformatversion = %d\ncommitGraph = false\nmultiPackIndex = false\n%s"

var errNoGit = errors.New("git is not installed outside the workspace")

// makeEmptyRepo makes one for each kind of object id. They are in the state directory, which no sandbox can write to.
func (r *Repo) makeEmptyRepo() (err error) {
	for format, config := range map[string]string{
		"sha1":   fmt.Sprintf(emptyConfig, 0, ""),
		"sha256": fmt.Sprintf(emptyConfig, 1, "[extensions]\nobjectformat = sha256\n"),
	} {
		dir := filepath.Join(r.set.Dir(), emptyRepo, format)
		if head, _ := os.ReadFile(dir + "/HEAD"); len(head) > 0 {
			continue
		}
		if err = errors.Join(os.MkdirAll(dir+"/refs", 0o700), os.WriteFile(dir+"/config", []byte(config), 0o600)); err == nil {
			err = os.WriteFile(dir+"/HEAD", []byte("ref: refs/heads/none\n"), 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A git runs commands that see the objects of both sides, and write new ones to the host's.
// After an error, its commands do nothing and return nothing.
type git struct {
	program, dir string
	env          []string
	zero         string // the id that stands for no object
	err          error
}

func (r *Repo) newGit() *git {
	g := &git{program: r.host.Git, dir: filepath.Join(r.set.Dir(), emptyRepo, "sha1"), zero: strings.Repeat("0", 40), err: r.makeEmptyRepo()}
	if g.program == "" {
		g.err = errNoGit
	}
	if slices.ContainsFunc(slices.Concat(r.base.refs().ids(), r.run.refs().ids()), func(id string) bool { return len(id) == 2*sha256.Size }) {
		g.dir, g.zero = filepath.Join(r.set.Dir(), emptyRepo, "sha256"), strings.Repeat("0", 2*sha256.Size)
	}
	stores := slices.DeleteFunc([]string{r.set.Abs(r.place("objects")), r.heldPath("objects")}, func(dir string) bool {
		route, err := fspath.Resolve(dir)
		return err != nil || !route.IsDir
	})
	g.env = []string{"GIT_DIR=" + g.dir, "HOME=" + g.dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "GIT_SHALLOW_FILE=" + r.appliedPath("shallow")}
	if len(stores) > 0 {
		g.env = append(g.env, "GIT_OBJECT_DIRECTORY="+stores[0])
	}
	if len(stores) > 1 {
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(stores[1])
		g.env = append(g.env, `GIT_ALTERNATE_OBJECT_DIRECTORIES="`+quoted+`"`)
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
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, g.program, args...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = g.dir, slices.Concat(g.env, env), strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %.300s", args[0], err, textfile.Printable(strings.TrimSpace(stderr.String())))
	}
	return strings.TrimSuffix(string(out), "\n"), nil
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

// contains reports whether ancestor is commit, or comes before it. Every commit contains the empty id.
func (g *git) contains(commit, ancestor string) bool {
	if ancestor == "" || ancestor == commit {
		return true
	}
	_, err := g.try(nil, "", "merge-base", "--is-ancestor", ancestor, commit)
	return err == nil
}

// revisions returns the input for --stdin that names what is reachable from tips and not from known.
func revisions(tips, known []string) string {
	var b strings.Builder
	for _, id := range tips {
		b.WriteString(id + "\n")
	}
	for _, id := range known {
		b.WriteString("^" + id + "\n")
	}
	return b.String()
}
