package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/rules/lend"
	"github.com/postern/postern/internal/workspace/project"
)

func lendCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lend",
		Short: "Lend this workspace an account, a database, a cluster, a cloud login or a key",
		Long: `Show what a sandbox would be able to do, and write the rules for it into your personal
policy for this workspace. The token or key stays outside. At a terminal, you are asked to confirm.`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && cmd.Flags().NFlag() == 0 {
				return cmd.Help()
			}
			var names []string
			for _, sub := range cmd.Commands() {
				names = append(names, sub.Name())
			}
			return fmt.Errorf("say what to lend or take back: postern lend %s", strings.Join(names, "|"))
		},
	}
	cmd.PersistentFlags().BoolP("yes", "y", false, "don't ask for confirmation")
	cmd.PersistentFlags().Bool("print", false, "print the rules, and change nothing")
	cmd.PersistentFlags().Bool("remove", false, "take back what was lent")
	cmd.MarkFlagsMutuallyExclusive("print", "remove")
	cmd.AddCommand(lendAWSCommand(), lendGoogleCommand(), lendAzureCommand())
	cmd.AddCommand(lendGitHubCommand(), lendGitLabCommand(), lendRegistryCommand(), lendSigningCommand(), lendMCPCommand(), lendSettingsCommand())
	cmd.AddCommand(lendDatabaseCommands()...)
	cmd.AddCommand(lendCertificateCommand(), lendKubernetesCommand())
	return cmd
}

// lendGrant does the work of a subcommand of lend. name is the grant's, and build makes the rest of it.
// build is not called with --remove, which must work after the account or key has gone.
func lendGrant(cmd *cobra.Command, p *project.Project, name []string, build func() (lend.Grant, error)) error {
	if err := outsideOnly(cmd.Parent(), nil); err != nil {
		return err
	}
	isSet := func(flag string) bool {
		value, _ := cmd.Flags().GetBool(flag)
		return value
	}
	out := cmd.OutOrStdout()
	if isSet("remove") {
		if err := p.Lend(lend.Grant{Name: name}); err != nil {
			return err
		}
		fmt.Fprintf(out, "removed the rules from %s\n", p.Show(p.OwnPolicy()))
		applyNow(cmd, p, p.Root)
		return nil
	}
	g, err := build()
	if err != nil {
		return err
	}
	if g.Name = name; isSet("print") {
		_, err := fmt.Fprint(out, g.Rules())
		return err
	}
	caps, err := p.CheckGrant(g)
	if err != nil {
		return err
	}
	if err := printLines(out, "  ", slices.Concat(g.Summary, explain.Caps(caps))); err != nil {
		return err
	}
	if !isSet("yes") && stdinIsTerminal() && !confirm(out, "Lend it to this workspace?") {
		return errors.New("nothing was lent")
	}
	if err := p.Lend(g); err != nil {
		return err
	}
	fmt.Fprintf(out, "lent to this workspace\n  the rules are in %s\n  to take it back: %s --remove\n", p.Show(p.OwnPolicy()), g.Command())
	applyNow(cmd, p, p.Root)
	return nil
}
