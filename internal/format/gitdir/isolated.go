package gitdir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
)

// An Isolated runs git on objects that a sandbox may have written. The repository that they belong to could
// have settings or hooks that run a program, so git runs in an empty one and only borrows the objects.
type Isolated struct {
	Program string   // a git that no sandbox can have planted
	Dir     string   // the empty repository, in a place that no sandbox can write to
	Objects string   // the object directory
	Env     []string // git gets these variables, and none of postern's own
}

// Init creates the empty repository, unless that has been done.
func (g *Isolated) Init(useSHA256 bool) error {
	head := filepath.Join(g.Dir, "HEAD")
	if text, _ := os.ReadFile(head); len(text) > 0 {
		return nil
	}
	// The commit graph and the multi-pack index are caches that a sandbox could have forged.
	config := "[core]\nrepositoryformatversion = 1\ncommitGraph = false\nmultiPackIndex = false\n[extensions]\n"
	if useSHA256 {
		config += "objectformat = sha256\n"
	}
	if err := errors.Join(os.MkdirAll(filepath.Join(g.Dir, "refs"), 0o700), os.WriteFile(filepath.Join(g.Dir, "config"), []byte(config), 0o600)); err != nil {
		return err
	}
	return os.WriteFile(head, []byte(Symbolic+"refs/heads/none\n"), 0o600)
}

func (g *Isolated) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, g.Program, args...)
	cmd.Dir = g.Dir
	cmd.Env = append([]string{"GIT_DIR=" + g.Dir, "GIT_OBJECT_DIRECTORY=" + g.Objects, "HOME=" + g.Dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1"}, g.Env...)
	return cmd
}

// Run runs one git command, with env added to its environment, and returns what it prints.
// Give ctx a deadline if a sandbox could have put a pipe among the objects, on which git would wait for ever.
func (g *Isolated) Run(ctx context.Context, env []string, input string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := g.command(ctx, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(cmd.Env, env...), strings.NewReader(input), &stdout, &stderr
	if err := platform.RunTied(cmd); err != nil {
		return "", fmt.Errorf("git %s: %w: %.300s", args[0], err, textfile.Printable(strings.TrimSpace(stderr.String())))
	}
	return stdout.String(), nil
}

// Revisions returns the input for git's --stdin that selects what is reachable from ids and not from excluded.
func Revisions(ids []string, excluded ...string) string {
	var b strings.Builder
	for _, id := range ids {
		b.WriteString(id + "\n")
	}
	for _, id := range excluded {
		b.WriteString("^" + id + "\n")
	}
	return b.String()
}
