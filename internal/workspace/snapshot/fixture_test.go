//go:build linux

package snapshot

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// history makes three commits on main, a topic branch, a tag and two stash entries.
const history = `
commit() { echo "$1" >"$1"; git add "$1"; git commit -qm "$1"; }
commit one; commit two; git tag -am release v1
git switch -qc topic; commit unpushed; git switch -q main; commit three
echo a >>one; git stash -qm first; echo b >>two; git stash -qm second
`

// A fixture is a workspace with a repository, and its store.
type fixture struct {
	testing.TB
	Store
	work string
	runs int
}

func newFixture(t testing.TB, initFlags string) *fixture {
	git, err := exec.LookPath("git")
	if err != nil {
		t.Fatal(err)
	}
	base, err := filepath.EvalSymlinks(t.TempDir())
	f := &fixture{TB: t, work: filepath.Join(base, "work")}
	f.Store = Store{State: filepath.Join(base, "state"), Git: func() (string, bool) { return git, true }}
	f.must(err)
	f.must(os.Mkdir(f.work, 0o755))
	if out, err := f.try("git init -qb main " + initFlags); err != nil && strings.Contains(initFlags, "reftable") {
		t.Skipf("reftable needs git 2.45: %s", out)
	}
	f.sh(history)
	return f
}

// eachFormat runs a test with each way in which git stores refs and names objects.
func eachFormat(t *testing.T, test func(*fixture)) {
	t.Parallel()
	for name, flags := range map[string]string{
		"files": "", "sha256": "--object-format=sha256",
		"reftable": "--ref-format=reftable", "reftable with sha256": "--ref-format=reftable --object-format=sha256",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, flags))
		})
	}
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) try(script string) (string, error) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = f.work
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Dir(f.work), "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CEILING_DIRECTORIES=" + filepath.Dir(f.work), "TZ=XXX+3:30",
		"GIT_AUTHOR_NAME=Ada", "GIT_AUTHOR_EMAIL=ada@example.test", "GIT_COMMITTER_NAME=Ada", "GIT_COMMITTER_EMAIL=ada@example.test",
	}
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (f *fixture) sh(script string) string {
	f.Helper()
	out, err := f.try(script)
	if err != nil {
		f.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func (f *fixture) prints(script, want string) {
	f.Helper()
	if got := f.sh(script); got != want {
		f.Errorf("%s printed\n%s\nwant\n%s", script, got, want)
	}
}

// showHistory fails unless the repository is sound.
const showHistory = `git fsck --full >/dev/null 2>&1; git for-each-ref refs/heads refs/tags refs/remotes; git stash list --date=raw --format='%H %gd %gn %gs'`

func (f *fixture) begin() *Recording {
	f.Helper()
	f.runs++
	r, err := f.Begin(fmt.Sprintf("run%03d", f.runs), filepath.Join(f.work, ".git"))
	f.must(err)
	if r != nil {
		f.must(r.Prune())
	}
	return r
}

// run stands for a run whose command is a script.
func (f *fixture) run(script string, want Outcome) *Recording {
	f.Helper()
	r := f.begin()
	f.sh(script)
	if got := r.End(); got != want {
		f.Errorf("after %s the outcome is %s, want %s", script, got, want)
	}
	return r
}

func (f *fixture) plan(run string) *Plan {
	f.Helper()
	p, err := f.Plan(f.Context(), run)
	f.must(err)
	f.Cleanup(p.Close)
	return p
}

// undo applies the default plan, whose description must hold some texts.
func (f *fixture) undo(texts ...string) *Plan {
	f.Helper()
	p := f.plan("")
	description := strings.Join(p.Describe(filepath.Base), "\n")
	for _, text := range texts {
		if !strings.Contains(description, text) {
			f.Errorf("the plan lacks %q:\n%s", text, description)
		}
	}
	if p.IsEmpty() {
		f.Fatalf("the plan is empty:\n%s", description)
	}
	f.must(p.Apply())
	return p
}

// recovers wants undo to bring back all the history that a script destroys, and a second undo to have nothing to do.
func (f *fixture) recovers(script string, outcome Outcome, texts ...string) {
	f.Helper()
	before := f.sh(showHistory)
	f.run(script, outcome)
	if after, err := f.try(showHistory); err == nil && after == before {
		f.Fatalf("%s destroyed nothing", script)
	}
	if !f.undo(texts...).IsComplete() {
		f.Error("the plan is not complete")
	}
	f.prints(showHistory, before)
	if p := f.plan(""); !p.IsEmpty() {
		f.Errorf("a second undo would %q", p.Describe(filepath.Base))
	}
}
