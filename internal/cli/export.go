package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/workspace/project"
)

func exportCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "export [flags]",
		Short: "Send the events that ended runs could not export",
		Long: `Send what ended runs left unsent to the policy's export blocks. Every run does that too.

The exit status is 1 if events still wait.`,
		Args:    takes(0, 0),
		PreRunE: outsideOnly,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flag("file").Changed || cmd.Flag("run").Changed {
				return usageError(cmd, errors.New("export sends all that waits, and takes no --file or --run"))
			}
			p, pol, err := loadPolicy(file)
			if err != nil {
				return err
			} else if len(pol.Settings().Exports) == 0 {
				return errors.New("the policy exports nothing; add an export block to its audit block")
			}
			if err := p.WouldStop(pol, project.Flags{Policy: file}); err != nil {
				return err
			}
			exporters, err := session.Exporters(p, pol, func(line string) { fmt.Fprintf(cmd.ErrOrStderr(), "postern: %s\n", line) })
			for i, x := range exporters {
				name := pol.Settings().Exports[i].Name
				sent, failure := x.Drain(cmd.Context())
				if fmt.Fprintf(cmd.OutOrStdout(), "%s: sent %d\n", name, sent); failure != nil {
					err = errors.Join(err, fmt.Errorf("export %q: %w; events still wait", name, failure))
				}
			}
			return err
		},
	}
	cmd.Flags().StringVar(&file, "policy", "", policyFlagHelp)
	return cmd
}
