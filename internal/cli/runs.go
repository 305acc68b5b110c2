package cli

import (
	"bufio"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/logs/logdir"
	"github.com/postern/postern/internal/logs/view"
)

func runsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "runs [flags]",
		Short: "List this workspace's runs, oldest first",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, logs, err := workspaceLogs()
			if err != nil {
				return err
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			switch runs := logdir.Summarize(logs); {
			case asJSON:
				for _, run := range runs {
					line, err := json.Marshal(run)
					if err != nil {
						return err
					}
					_, _ = out.Write(view.AppendJSON(nil, line)) // Flush returns the error
				}
			case len(runs) == 0:
				fmt.Fprintf(out, "no run has been logged in %s\n", p.Root)
			default:
				view.PrintRuns(out, runs)
			}
			return out.Flush()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an object a line")
	return cmd
}
