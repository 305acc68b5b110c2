package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/serve/attach"
)

func attachCommand() *cobra.Command {
	var o attach.Options
	var socket, vsock string
	cmd := &cobra.Command{
		Use:   "attach --socket PATH | --vsock PORT [flags] [--] COMMAND [ARG]...",
		Short: "In a container or VM, run a command whose traffic goes to postern serve",
		Long: `Give a command the proxy, the CA and the placeholders of a postern serve outside.
With CAP_NET_ADMIN, where there is only a loopback, also DNS and the catch-all.

attach confines nothing: the container or VM must have no other way out.
The exit status is as for run.`,
		Example: "  postern attach --socket /run/gate/postern.sock -- curl https://example.com/",
		Args:    takes(1, -1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch {
			case (socket == "") == (vsock == ""):
				err = errors.New("one of --socket and --vsock is needed")
			case socket != "":
				o.Server, err = attach.AtSocket(socket)
			default:
				o.Server, err = attach.AtVsock(vsock)
			}
			if err != nil {
				return usageError(cmd, err)
			}
			status, err := attach.Run(o, args)
			return exit{status, err}
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&socket, "socket", "", "postern serve listens at `PATH`")
	flags.StringVar(&vsock, "vsock", "", "it is behind this vsock `PORT` of the host, or CID:PORT")
	flags.StringVar(&o.EnvFile, "env-file", "", "also write the variables to `FILE`, for shells that the command doesn't start")
	flags.StringSliceVar(&o.Users, "allow-user", nil, "also serve `USER`: a name, a uid or all; may be repeated")
	flags.BoolVarP(&o.Quiet, "quiet", "q", false, "print only warnings and errors")
	flags.SetInterspersed(false)
	return cmd
}
