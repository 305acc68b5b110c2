package cli

import (
	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/run"
	"github.com/postern/postern/internal/session"
)

const policyFlagHelp = "read `FILE` in place of the project's postern.hcl"

func addSessionFlags(cmd *cobra.Command, o *session.Options) {
	cmd.Flags().StringVar(&o.Policy, "policy", "", policyFlagHelp)
	cmd.Flags().BoolVar(&o.Trust, "trust", false, "trust the policy files as they are, for this run only")
	cmd.Flags().StringArrayVar(&o.Allow, "allow", nil, "also allow `HOST`, written as in a policy's hosts; may be repeated")
	cmd.Flags().StringSliceVar(&o.Use, "use", nil, "also use `PRESET`; may be repeated")
	cmd.Flags().StringVar((*string)(&o.Mode), "mode", "", "what becomes of a request that no rule matches: `MODE` is enforce, ask or monitor")
	cmd.Flags().StringVar(&o.Log, "log", "", "write the events to `FILE` instead of the state directory")
	cmd.Flags().BoolVarP(&o.Quiet, "quiet", "q", false, "print only what stops the run, needs an answer, or warns of lost data or a weaker boundary")
}

func runCommand() *cobra.Command {
	var o run.Options
	cmd := &cobra.Command{
		Use:   "run [flags] [--] COMMAND [ARG]...",
		Short: "Run a command in the sandbox",
		Long: `Run a command that can write only to the workspace and reach only what the policy allows.

The exit status is the command's, 128+n after signal n, 124 if its time
ran out, 125 if postern itself failed, and 126 or 127 if the command can't be
executed or found.`,
		Example: "  postern run --allow example.com -- curl https://example.com/",
		Args:    takes(1, -1),
		RunE: func(_ *cobra.Command, args []string) error {
			o.Logger = diagnostics()
			status, err := run.Run(o, args)
			return exit{status, err}
		},
	}
	addSessionFlags(cmd, &o.Options)
	addReviewFlags(cmd, &o.Review)
	cmd.Flags().StringArrayVar(&o.Read, "read", nil, "also let the command read `PATH`; may be repeated")
	cmd.Flags().StringArrayVar(&o.Write, "write", nil, "also let the command read and write `PATH`; may be repeated")
	cmd.Flags().StringArrayVar(&o.Env, "env", nil, "pass the variable `NAME` in, or set it with NAME=VALUE; may be repeated")
	cmd.Flags().StringArrayVar(&o.Expose, "expose", nil, "publish a server inside on the host's loopback, as `PORT`, HOST_PORT:PORT, a range, or auto for each that starts; may be repeated")
	cmd.Flags().BoolVar(&o.PasteImages, "paste-images", false, "let Ctrl-V paste the clipboard's image into the command; its text stays outside")
	cmd.Flags().StringSliceVar(&o.ExposeTo, "expose-to", nil, "also serve `USER` on those ports: a name, a uid or all; may be repeated")
	cmd.Flags().BoolVar(&o.Containers, "containers", false, "give the sandbox a container engine of its own, for docker, podman and Testcontainers")
	cmd.Flags().StringVar((*string)(&o.Posture), "posture", string(run.Full),
		"what confines the command: `POSTURE` is full, nested to let it start sandboxes of its own, or the weaker landlock for a host with no user namespaces")
	cmd.Flags().SetInterspersed(false)
	return cmd
}
