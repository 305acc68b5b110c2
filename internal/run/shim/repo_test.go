//go:build linux && (amd64 || arm64)

package shim_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	_ "github.com/postern/postern/internal/run/shim/tracer"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/internal/test/testnet"
)

func TestMain(m *testing.M) { os.Exit(testnet.Seal(m)) }

// history has three branches. The branch changed alters each protected file, and gone deletes two.
const history = `git init -qb main; git config user.name Test; git config user.email test@example.test
mkdir -p .vscode tool/sub; echo 'the first' >.mcp.json; echo one >.vscode/tasks.json; echo one >tool/sub/rc; echo one >plain
git add -A; git commit -qm one
git checkout -qb changed; echo two | tee .mcp.json .vscode/tasks.json >tool/sub/rc; chmod +x tool/sub/rc; git commit -qam two
git checkout -qb gone main; git rm -q .mcp.json tool/sub/rc; git commit -qm gone; git checkout -q main`

// A repo is a repository whose protected paths have private copies mounted on them. The test binary is its shim.
type repo struct {
	*testing.T
	dir, work string
}

func newRepo(t *testing.T) *repo {
	testnet.Require(t)
	if _, err := exec.LookPath("git"); err != nil {
		testnet.Skip(t, "it needs git")
	}
	r := &repo{T: t, dir: t.TempDir()}
	r.work = filepath.Join(r.dir, "work")
	self, err := os.Executable()
	r.must(errors.Join(err, os.Mkdir(r.work, 0o755), os.Mkdir(r.dir+"/shim", 0o755), os.Symlink(self, r.dir+"/shim/git")))
	r.expect("PATH=${PATH#*:}\n"+history+"\nmkdir ../private; cp -a .mcp.json .vscode tool/sub/rc ../private", "")
	for _, name := range []string{".mcp.json", ".vscode", "tool/sub/rc"} {
		path := filepath.Join(r.work, name)
		r.must(unix.Mount(filepath.Join(r.dir, "private", filepath.Base(name)), path, "", unix.MS_BIND, ""))
		t.Cleanup(func() { _ = unix.Unmount(path, unix.MNT_DETACH) })
	}
	// An abstract socket has no limit on the length of the directory's name.
	listener, err := net.Listen("unix", r.socket())
	r.must(err)
	server := &http.Server{Handler: sandboxapi.Handler{Uncover: func(string) error { return nil }, Remove: r.remove}}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return r
}

func (r *repo) socket() string { return "@" + r.Name() }

// remove mocks postern run, which removes a file only if neither the index nor HEAD has it.
func (r *repo) remove(path string) error {
	if out, err := r.command(`git ls-files "$0"; git ls-tree HEAD "$0"`, path).Output(); err != nil || len(out) > 0 {
		return errors.New("git still has it")
	}
	return errors.Join(unix.Unmount(path, 0), os.Remove(path))
}

func (r *repo) must(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *repo) command(script string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	r.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-ec", script}, args...)...)
	cmd.Dir, cmd.WaitDelay = r.work, 10*time.Second
	cmd.Env = []string{"PATH=" + r.dir + "/shim:" + os.Getenv("PATH"), "HOME=" + r.dir, "GIT_CONFIG_NOSYSTEM=1", "POSTERN_SOCKET=" + r.socket()}
	return cmd
}

// expect runs a script that must succeed, and compares all that it prints. WORK stands for the work tree.
func (r *repo) expect(script, want string) {
	r.Helper()
	out, err := r.command(script).CombinedOutput()
	if got := strings.ReplaceAll(strings.TrimSuffix(string(out), "\n"), r.work, "WORK"); err != nil || got != want {
		r.Fatalf("%s\nended with %v and printed\n%s\nwant\n%s", script, err, got, want)
	}
}
