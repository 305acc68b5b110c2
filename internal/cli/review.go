package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern/postern/internal/run"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/commits"
	"github.com/postern/postern/internal/workspace/diff"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/internal/workspace/protect"
)

// maxConflicts is how many conflicting files are named.
const maxConflicts = 20

func addReviewFlags(cmd *cobra.Command, o *run.ReviewOptions) {
	const latest = "latest"
	var continued, branched string
	flags := cmd.Flags()
	flags.BoolVar(&o.On, "review", false, "hold every change to the workspace until postern apply")
	flags.StringVar(&continued, "continue", "", "like --review, but carry on from the changes held for the run `ID`")
	flags.StringVar(&branched, "branch", "", "like --review, but start from a copy of the changes held for the run `ID`")
	flags.Lookup("continue").NoOptDefVal, flags.Lookup("branch").NoOptDefVal = latest, latest
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := notEmpty(cmd, "continue", "branch"); err != nil {
			return usageError(cmd, err)
		} else if continued != "" && branched != "" {
			return usageError(cmd, errors.New("give --continue or --branch, not both"))
		}
		if from := cmp.Or(continued, branched); from != "" {
			*o = run.ReviewOptions{On: true, Inherit: true, From: strings.TrimPrefix(from, latest), Keep: branched != ""}
		}
		return nil
	}
}

// A selection is the part of a held set that a command's path arguments select.
type selection struct {
	*changeset.Set
	project   *project.Project
	workspace diff.Workspace
	changes   []changeset.Change
	paths     []string // the path arguments
}

// patch returns the selection with everything summarised that can be, for counting.
func (s selection) patch() *diff.Patch { return diff.New(s.Set, s.changes, s.workspace, nil) }

// plan returns how to apply the selection, together with the directories that it needs.
func (s selection) plan() *commits.Plan {
	return s.workspace.Repo.Plan(s.Set, s.WithParents(s.changes))
}

// withHeldChanges gives cmd a --run flag and path arguments, and makes it call act with the changes that they
// select.
func withHeldChanges(cmd *cobra.Command, act func(selection) error) *cobra.Command {
	runID := cmd.Flags().String("run", "", "use the changes of the run with this `ID` instead of the latest")
	cmd.PreRunE = outsideOnly
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := notEmpty(cmd, "run"); err != nil {
			return usageError(cmd, err)
		} else if slices.Contains(args, "") {
			return usageError(cmd, errors.New("a path is empty"))
		}
		p, err := findHeld(cmd)
		if err != nil {
			return err
		}
		for i, arg := range args {
			args[i] = p.Abs(arg)
		}
		unlock, _ := changeset.LockAll(p.State()) // without the lock, a set that is renamed just now is not found
		defer unlock()
		name, err := changeset.Find(p.State(), *runID, args...)
		if err != nil {
			return err
		}
		set, err := name.Open()
		if unlock(); err != nil && cmd.Name() == "discard" && len(args) == 0 && !errors.Is(err, changeset.ErrNewerFormat) {
			return name.Remove()
		} else if err != nil {
			return err
		}
		defer set.Close()
		changes, err := set.Pending(args)
		if err != nil {
			return err
		}
		if set.Roots[0] != p.Root {
			fmt.Fprintf(cmd.ErrOrStderr(), "postern: these changes are to the shared directory %s\n", diff.Quote(p.Show(set.Roots[0])))
		}
		if err := act(selection{set, p, run.DescribeWorkspace(p, set), changes, args}); err != nil {
			return err
		}
		if set.Close(); cmd.Name() != "diff" {
			protect.Refresh(p.State())
		}
		names, _ := changeset.List(p.State())
		if slices.ContainsFunc(names, func(n changeset.Name) bool { return n != name }) {
			fmt.Fprintln(cmd.ErrOrStderr(), "postern: other changes or earlier versions are held too; to list them: postern diff --list")
		}
		return nil
	}
	return cmd
}

// findHeld finds the project, and brings its held changes to protected files up to date. Only diff also
// collects new ones, so that apply never applies what the user could not have seen.
func findHeld(cmd *cobra.Command) (*project.Project, error) {
	p, err := project.Find()
	if err != nil {
		return nil, err
	}
	switch host := session.GuardHost(p, cmd.ErrOrStderr()); cmd.Name() {
	case "diff":
		err = protect.Inspect(host)
	case "apply":
		protect.Update(host)
	}
	return p, err
}

func diffCommand() *cobra.Command {
	var stat, list bool
	cmd := &cobra.Command{
		Use:   "diff [flags] [PATH]...",
		Short: "Show the file changes that are held for your review",
		Long: `Show the changes that the sandbox made and that have not reached your workspace. These are
all the changes of a run with --review, and any run's changes to protected files such as git hooks.

Files that your machine may later run are shown first. Files that git ignores are
only summarised, unless you name them.`,
	}
	withHeldChanges(cmd, func(s selection) error {
		out := bufio.NewWriter(cmd.OutOrStdout())
		shown := diff.New(s.Set, s.changes, s.workspace, s.paths)
		var err error
		if stat {
			err = shown.Stat(out)
		} else {
			err = shown.Unified(out, term.IsTerminal(int(os.Stdout.Fd())))
		}
		if err = errors.Join(err, out.Flush()); err == nil {
			_ = s.MarkSeen(s.changes) // on a full disk, discard then needs the paths
		}
		if conflicts := s.Conflicts(s.plan().Files); conflicts != nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "postern: %s\n", describeConflicts(s.Set, conflicts))
		}
		if dir, ok := s.EarlierVersionsDir(); ok {
			fmt.Fprintf(cmd.ErrOrStderr(), "postern: earlier versions are in %s\n", s.project.Show(dir))
		}
		return err
	})
	show := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !list {
			return show(cmd, args)
		}
		p, err := findHeld(cmd)
		if err != nil {
			return err
		}
		return listHeld(cmd.OutOrStdout(), p)
	}
	cmd.Flags().BoolVar(&stat, "stat", false, "print one line for each file instead of the diff")
	cmd.Flags().BoolVar(&list, "list", false, "list the runs whose changes are held")
	return cmd
}

func listHeld(w io.Writer, p *project.Project) error {
	unlock, _ := changeset.LockAll(p.State())
	defer unlock()
	names, err := changeset.List(p.State())
	for _, name := range names {
		what := "running"
		if set, err := name.Open(); err == nil {
			what = fmt.Sprintf("%s, held for %s", run.CountHeld(p, set), set.Origin)
			if set.Origin == changeset.Aside && len(set.Changes) == 1 {
				what += ": " + diff.Quote(set.Show(set.Changes[0].Place))
			}
			set.Close()
		} else if !errors.Is(err, changeset.ErrBusy) {
			what = err.Error()
		}
		fmt.Fprintf(w, "%s  %s  %s\n", name.Run, name.Time.Local().Format(time.DateTime), what)
	}
	return err
}

func describeConflicts(set *changeset.Set, conflicts []changeset.Change) string {
	lines := []string{"changed on the host meanwhile:"}
	for _, c := range conflicts[:min(len(conflicts), maxConflicts)] {
		lines = append(lines, diff.Quote(set.Show(c.Place)))
	}
	if len(conflicts) > maxConflicts {
		lines = append(lines, fmt.Sprintf("and %d more", len(conflicts)-maxConflicts))
	}
	return strings.Join(lines, "\n  ")
}

func applyCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "apply [flags] [PATH]...",
		Short: "Apply held changes to the workspace",
		Long: `Apply the held changes to the workspace: all of them, or those at and below each PATH.

If one of those files has also changed outside the sandbox, nothing is applied. The sandbox's
commits are merged with yours. If apply is interrupted, run it again.`,
	}
	cmd.Flags().BoolVar(&force, "force", false, "overwrite your own changes to the named files")
	return withHeldChanges(cmd, func(s selection) error {
		if force && cmd.Flags().NArg() == 0 {
			return usageError(cmd, errors.New("--force needs the paths to overwrite"))
		}
		plan := s.plan()
		forced := map[changeset.Change]bool{}
		for _, c := range s.changes {
			forced[c] = force
		}
		if conflicts := slices.DeleteFunc(s.Conflicts(plan.Files), func(c changeset.Change) bool { return forced[c] }); len(conflicts) > 0 {
			return fmt.Errorf("nothing was applied, as these were %s\n  to keep the host's: postern discard PATH; to overwrite it: postern apply --force PATH",
				describeConflicts(s.Set, conflicts))
		}
		shown := s.patch()
		if err := protect.Approve(session.GuardHost(s.project, cmd.ErrOrStderr()), s.Set, plan.Files); err != nil {
			return err
		}
		notes, err := plan.Apply()
		if err != nil {
			return fmt.Errorf("%w\n  the changes are still held; mend the cause, and apply again", err)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "applied %s of run %s\n", shown.Count(), s.Run)
		shown.Applied(cmd.OutOrStdout())
		for _, note := range notes {
			fmt.Fprintln(cmd.OutOrStdout(), note)
		}
		return nil
	})
}

func discardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "discard [flags] [PATH]...",
		Short: "Delete held changes without applying them",
		Long:  "Delete the held changes: all of them, or those at and below each PATH. The workspace is not touched.",
	}
	return withHeldChanges(cmd, func(s selection) error {
		if i := slices.IndexFunc(s.changes, s.Unseen); i >= 0 && len(s.paths) == 0 {
			return fmt.Errorf("nothing was discarded: %s may be your own work, and you have not seen it\n  to see it: postern diff; then discard again, or name the path",
				diff.Quote(s.Show(s.changes[i].Place)))
		}
		count := s.patch().Count()
		if err := s.Discard(s.changes); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "discarded %s of run %s\n", count, s.Run)
		return nil
	})
}
