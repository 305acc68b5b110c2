package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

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
		Short: "Restore the branches, tags, stash and commits that a run found",
		Long: `Show, then restore, git's history as it was before the latest run after which something was lost or moved.

Nothing is lost: new branches stay, and a branch that is moved back is first saved under refs/before-undo.
No file of the work tree changes. At a terminal you are asked first; elsewhere, give --yes.`,
		Args:    takes(0, 0),
		PreRunE: outsideOnly,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := notEmpty(cmd, "run"); err != nil {
				return usageError(cmd, err)
			}
			p, err := project.Find()
			if err != nil {
				return err
			}
			plan, err := run.Snapshots(p).Plan(cmd.Context(), runID)
			if errors.Is(err, snapshot.ErrNoSnapshot) {
				return fmt.Errorf("%w for the workspace %s\n  if its .git is gone, run undo in the directory that held it", err, p.Root)
			} else if err != nil {
				return printable(err)
			}
			defer plan.Close()
			return undo(cmd.OutOrStdout(), p, plan, yes)
		},
	}
	cmd.Flags().StringVar(&runID, "run", "", "restore what the run with this `ID` found")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask")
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
	if !yes && !confirmUndo(w) {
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

func confirmUndo(w io.Writer) bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return false
	}
	fmt.Fprint(w, "Restore it? [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
