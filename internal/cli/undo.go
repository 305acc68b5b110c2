package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/run"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/internal/workspace/snapshot"
)

func undoCommand() *cobra.Command {
	var runID string
	var yes bool
	cmd := &cobra.Command{
		Use:   "undo [flags]",
		Short: "Restore git branches, tags and stashes to what they were before a run",
		Long: `Restore git's branches, tags, stash and commits to what they were before a run. By default,
that is the latest run after which any of them was deleted or moved.

Nothing is lost: new branches stay, and a branch that is moved back is first saved under
refs/before-undo. No file in the work tree changes.

At a terminal, you are shown the plan and asked to confirm it. Elsewhere, give --yes.`,
		Args:    takes(0, 0),
		PreRunE: outsideOnly,
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, _ []string) error {
			if err := notEmpty(cmd, "run"); err != nil {
				return usageError(cmd, err)
			}
			plan, err := run.Snapshots(p).Plan(cmd.Context(), runID)
			if errors.Is(err, snapshot.ErrNoSnapshot) {
				return fmt.Errorf("%w for the workspace %s\n  if its .git is gone, run undo in the directory that held it", err, p.Root)
			} else if err != nil {
				return printable(err)
			}
			defer plan.Close()
			return undo(cmd.OutOrStdout(), p, plan, yes)
		}),
	}
	cmd.Flags().StringVar(&runID, "run", "", "restore the state from before the run with this `ID`")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask for confirmation")
	return cmd
}

// printable escapes an error that may quote a name which a sandbox chose.
func printable(err error) error { return errors.New(textfile.Printable(err.Error())) }

func undo(w io.Writer, p *project.Project, plan *snapshot.Plan, yes bool) error {
	if plan.IsEmpty() && plan.IsComplete() {
		fmt.Fprintln(w, "nothing to undo: no branch, tag or stash entry is missing or has moved")
		return nil
	}
	fmt.Fprintf(w, "to restore what run %s found at %s,\n", plan.Run.ID, plan.Run.Time.Format(time.DateTime))
	fmt.Fprintln(w, strings.Join(plan.Describe(p.Show), "\n"))
	if plan.IsEmpty() {
		return errors.New("nothing can be restored")
	}
	if !yes && (!stdinIsTerminal() || !confirm(w, "Restore it?")) {
		return fmt.Errorf("nothing was changed\n  to restore it: postern undo --run %s --yes", plan.Run.ID)
	}
	if err := plan.Apply(); err != nil {
		return printable(err)
	}
	fmt.Fprintln(w, "restored; no file of the work tree was changed, and git status shows how they differ")
	if plan.MovesCheckout() {
		fmt.Fprintln(w, "  the difference is staged; to set it aside and get the branch's files back: git stash")
	}
	if !plan.IsComplete() {
		return errors.New("not everything could be restored")
	}
	return nil
}
