package cli

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

func verifyCommand(o *logFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "verify [flags]",
		Short: "Check that a log has not been altered",
		Long:  "Check that a log has not been altered or cut short. The exit status is 1 if it has.",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := notEmpty(cmd, "file", "run"); err != nil {
				return usageError(cmd, err)
			}
			source, err := findLogs(o.file, o.run, time.Time{}, false)
			if err != nil {
				return err
			}
			f, err := os.Open(source.logs[0].Path)
			if err != nil {
				return err
			}
			defer f.Close()
			var n int
			if o.file != "" && o.run != "" {
				n, err = audit.VerifyRun(f, source.run)
			} else {
				n, err = audit.Verify(f)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", f.Name(), err)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "ok: %s\n", explain.Count(n, "event"))
			return nil
		},
	}
}
