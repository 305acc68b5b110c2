package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/doctor"
	"github.com/postern/postern/internal/workspace/project"
)

func doctorCommand() *cobra.Command {
	var asJSON, profile bool
	cmd := &cobra.Command{
		Use:   "doctor [--json | --apparmor]",
		Short: "Check that this machine can run a sandbox, and say how to fix it if not",
		Long: "Try each step of a sandbox on this machine, and say how to fix those that fail.\n\n" +
			"It exits with 0 if postern run can start here in the full posture, and with 1 if not.",
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if profile {
				return printProfile(cmd)
			}
			stateDir := os.TempDir()
			if p, err := project.Find(); err == nil {
				stateDir = p.StateDir
			}
			r := doctor.Examine(stateDir)
			if asJSON {
				out := json.NewEncoder(cmd.OutOrStdout())
				out.SetEscapeHTML(false)
				if err := out.Encode(r); err != nil {
					return err
				}
			} else {
				r.Print(cmd.OutOrStdout())
			}
			if !r.Postures.Full {
				return exit{status: 1}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	cmd.Flags().BoolVar(&profile, "apparmor", false, "print an AppArmor profile that lets this binary use user namespaces")
	cmd.MarkFlagsMutuallyExclusive("json", "apparmor")
	return cmd
}

func printProfile(cmd *cobra.Command) error {
	f := doctor.Gather()
	if f.OS != "linux" {
		return errors.New("only Linux has AppArmor")
	}
	text, err := doctor.Profile(f.Program)
	if err != nil {
		return err
	}
	if f.Replaceable {
		fmt.Fprintf(cmd.ErrOrStderr(), "postern: others than root can replace %s, and the profile goes to whatever is at that path\n"+
			"  to avoid that, install postern as root, such as in /usr/local/bin, and print that copy's profile\n", f.Program)
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), text)
	return err
}
