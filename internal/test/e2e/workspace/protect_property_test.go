//go:build linux

package workspace

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

var (
	presentNames = []string{".envrc", ".mcp.json", ".vscode/settings.json", ".husky/pre-commit", ".claude/settings.json", "pkg/mise.toml"}
	absentNames  = []string{".exrc", ".cursor/mcp.json", ".claude/skills/a/SKILL.md", "pkg/.vscode/tasks.json", ".vscode/launch.json"}
)

// An interleaving is a workspace with runs in it, and a twin in which the host does the same and no sandbox ever runs.
type interleaving struct {
	*e2e.World
	*rand.Rand
	runs  []e2e.Shell
	steps []string
}

func (x *interleaving) pick(from ...string) string { return from[x.IntN(len(from))] }

func (x *interleaving) note(step string) string {
	x.steps = append(x.steps, step)
	return step
}

func (x *interleaving) host() {
	name, line := x.pick(presentNames...), fmt.Sprint("host", len(x.steps))
	x.Outside(`for dir in . ../twin; do (cd $dir; ` + x.note(x.pick(
		"echo "+line+" >>"+name,
		"sed -i '1i "+line+"' "+name,
		e2e.Python(fmt.Sprintf("import os; os.rename(%q, 'old'); open(%[1]q, 'w').write(%q + chr(10)); os.remove('old')", name, line)), // as vim saves
		"git config core.editor "+line,
		"git commit -qam "+line,
		"git checkout -q "+x.pick("main", "other"),
		"git stash -q",
		"git merge -q -X theirs --no-edit "+x.pick("main", "other"),
	)) + `); done`)
}

func (x *interleaving) sandboxScript() string {
	name, line := x.pick(slices.Concat(presentNames, absentNames)...), fmt.Sprint("sandbox", len(x.steps))
	return x.note("mkdir -p $(dirname " + name + "); " + x.pick(
		"echo "+line+" >>"+name, "echo "+line+" >"+name, "echo "+line+" >new; mv new "+name+"; rm -f new", "rm -f "+name, "git config core.pager "+line,
	))
}

// state returns the files with these names, as the host has them in dir.
func (x *interleaving) state(dir string, names []string) string {
	return x.Outside("cd " + dir + "; grep -sH '' " + strings.Join(names, " ") + "; git config core.editor; git config core.pager").Stdout
}

func (x *interleaving) check(names []string) {
	x.Helper()
	if got, want := x.state(".", names), x.state("../twin", names); got != want {
		x.Fatalf("the host has\n%s\nand would have without a sandbox\n%s\nafter\n%s", got, want, strings.Join(x.steps, "\n"))
	}
}

// quiesce has postern deal with the new names that are live for a moment, or that a killed run has left.
func (x *interleaving) quiesce() {
	for _, r := range x.runs {
		r.Wait().Succeeds()
	}
	x.runs = nil
	x.Inside("true").Succeeds()
	x.check(slices.Concat(presentNames, absentNames))
}

// apply gives the twin what the user has applied, and nothing else.
func (x *interleaving) apply() {
	name := x.pick(slices.Concat(presentNames, absentNames, []string{".git/config"})...)
	if x.Postern("apply", name).Status != 0 {
		return
	}
	x.note("apply " + name)
	if !exists(x.World, name) && slices.Contains(presentNames, name) {
		// From here on it would be a name that appears from nowhere, so the user restores it.
		x.quiesceAfter("rm ../twin/"+name, "git checkout -q HEAD "+name+"; cd ../twin; git checkout -q HEAD "+name)
		return
	}
	x.Outside("mkdir -p $(dirname ../twin/" + name + "); rm -f ../twin/" + name + "; cp " + name + " ../twin/" + name)
}

func (x *interleaving) quiesceAfter(first, then string) {
	x.Outside(first).Succeeds()
	x.quiesce()
	x.Outside(then).Succeeds()
}

func (x *interleaving) step() {
	switch n := x.IntN(20); {
	case n < 7:
		x.host()
	case len(x.runs) == 0 || n == 7 && len(x.runs) < 2:
		x.note("start a run")
		x.runs = append(x.runs, x.StartShell())
	case n < 13:
		x.runs[x.IntN(len(x.runs))].Do(x.sandboxScript())
	case n == 13:
		x.Inside(x.sandboxScript())
	case n == 14:
		x.note("kill a run")
		x.Must(x.runs[0].Cmd.Process.Kill())
		x.runs[0].Wait()
		x.runs = x.runs[1:]
	case n == 15:
		x.note("settle")
		settle(x.runs[0])
	case n == 16:
		x.note("diff and discard")
		x.Postern("diff")
		x.Postern("discard")
	case n == 17:
		x.note("end the runs")
		x.quiesce()
	default:
		x.apply()
	}
	x.check(presentNames)
}

func TestTheHostsFilesAreAsIfNoSandboxRan(t *testing.T) {
	t.Parallel()
	first := e2e.NewWorld(t, false)
	for seed := range uint64(6) {
		x := &interleaving{World: anotherWorkspace(first, t), Rand: rand.New(rand.NewPCG(seed, 14)), steps: []string{fmt.Sprint("seed ", seed)}}
		x.Write("~/.keep", "")
		x.Outside(newProject + `git checkout -qb other; for f in ` + strings.Join(presentNames, " ") + `; do echo other >>$f; done
			git commit -qam other; git checkout -q main; cp -a . ../twin`).Succeeds()
		for range 60 {
			x.step()
		}
		x.quiesce()
	}
}
