package cli

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/rules/lend"
	"github.com/postern/postern/internal/workspace/project"
)

func lendDatabaseCommands() (commands []*cobra.Command) {
	for _, k := range lend.DatabaseKinds() {
		commands = append(commands, lendDatabaseCommand(k))
	}
	return commands
}

// databasesOf returns the kinds of database for which the user or the workspace has a URL, as advice only.
func databasesOf(p *project.Project) []*lend.DatabaseKind {
	q := lend.DatabaseRequest{Workspace: p.Root}
	q.Environ, q.Home = os.Environ(), p.Home
	return slices.DeleteFunc(lend.DatabaseKinds(), func(k *lend.DatabaseKind) bool { return !k.HasURL(&q) })
}

func lendDatabaseCommand(k *lend.DatabaseKind) *cobra.Command {
	var q lend.DatabaseRequest
	cmd := &cobra.Command{
		Use:   string(k.Protocol) + " [flags]",
		Short: "Let the sandbox log in to " + k.Title + " without its password",
		Long: "Let the sandbox log in to " + k.Title + ` as you do, with all of that user's rights there.

The password stays outside, where it is now. postern looks in
` + k.Places + `.
Running this again replaces the earlier rules.`,
		Args: takes(0, 0),
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, _ []string) error {
			return lendGrant(cmd, p, []string{string(k.Protocol)}, func() (lend.Grant, error) {
				if err := describeHost(p, &q.ForgeRequest); err != nil {
					return lend.Grant{}, err
				}
				q.Workspace = p.Root
				return k.Grant(cmd.Context(), &q)
			})
		}),
	}
	flags := cmd.Flags()
	if k.ServiceHelp != "" {
		flags.StringVar(&q.Service, "service", "", k.ServiceHelp)
	}
	flags.StringVar(&q.Host, "host", "", "the server's `NAME` or address")
	flags.StringVar(&q.Port, "port", "", "the server's `PORT`")
	flags.StringVar(&q.User, "user", "", "log in as `NAME`")
	flags.StringArrayVar(&q.Databases, "database", nil, "allow only the database `NAME`; repeatable")
	flags.StringVar(&q.CAFile, "ca-file", "", "trust only the CAs in `FILE` for the server")
	flags.BoolVar(&q.Insecure, "insecure", false, "also log in to a server that has no TLS, or a certificate that can't be verified")
	return cmd
}
