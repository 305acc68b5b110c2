package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/rules/lend"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

func lendCertificateCommand() *cobra.Command {
	var r lend.CertificateRequest
	cmd := &cobra.Command{
		Use:   "certificate HOST[:PORT]",
		Short: "Let the sandbox reach a server that wants your client certificate",
		Long: `Present a client certificate to one HTTPS server for the sandbox.

The key stays outside. Inside, the server seems to need no certificate.`,
		Example: "  postern lend certificate api.corp.example --cert ~/certs/me.pem --key ~/certs/me.key --ca-file ~/certs/corp.pem",
		Args:    takes(1, 1),
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, args []string) (err error) {
			if r.Target, err = policy.ParseTarget(strings.TrimSuffix(strings.TrimPrefix(args[0], "https://"), "/"), 443); err != nil {
				return err
			}
			return lendGrant(cmd, p, []string{"certificate", r.Target.String()}, func() (g lend.Grant, err error) {
				r.Certificate, r.Key, r.CA = p.ExpandPath(r.Certificate), p.ExpandPath(r.Key), p.ExpandPath(r.CA)
				var q lend.ForgeRequest
				if err := describeHost(p, &q); err != nil {
					return g, err
				}
				return lend.Certificate(cmd.Context(), &q, r)
			})
		}),
	}
	cmd.Flags().StringVar(&r.Certificate, "cert", "", "the certificate and its chain are in `FILE`, as PEM (default: the one that git, Docker, Podman or curl uses for the host)")
	cmd.Flags().StringVar(&r.Key, "key", "", "the private key is in `FILE` (default: the certificate's file)")
	cmd.Flags().StringVar(&r.CA, "ca-file", "", "for this host, trust only the CAs in `FILE`")
	cmd.Flags().StringSliceVar(&r.Methods, "method", nil, "allow only these `METHODS`")
	cmd.Flags().StringArrayVar(&r.Paths, "path", nil, "allow only the paths that match `PATTERN`; repeatable")
	return cmd
}
