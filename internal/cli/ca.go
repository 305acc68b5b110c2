package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/network/ca"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

func caCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ca COMMAND",
		Short: "Manage a gateway's certificate authority",
		Args:  takes(0, 0),
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	dir := new(ca.Dir)
	cmd.PersistentFlags().StringVar((*string)(dir), "dir", "", "keep the CA in `DIR` (default ~/.local/state/postern/ca)")
	cmd.PersistentPreRunE = func(*cobra.Command, []string) error {
		if *dir != "" {
			return nil
		}
		p, err := project.Find()
		if err == nil {
			*dir = ca.In(p.StateDir)
		}
		return err
	}
	cmd.AddCommand(caInitCommand(dir), caCertCommand(dir), caServerCommand(dir), caClientCommand(dir))
	return cmd
}

func caInitCommand(dir *ca.Dir) *cobra.Command {
	return &cobra.Command{
		Use:   "init [flags]",
		Short: "Create two root certificates: one for inspected hosts, one for the gateway and its clients",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := dir.Init(); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "made a CA in %s\n  for the gateway's own certificate: postern ca server NAME\n", *dir)
			return nil
		},
	}
}

func caCertCommand(dir *ca.Dir) *cobra.Command {
	var identity bool
	cmd := &cobra.Command{
		Use:   "cert [flags]",
		Short: "Print the root certificate that clients must trust for inspected hosts",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			pair := dir.Inspection()
			if identity {
				pair = dir.Identity()
			}
			root, err := ca.ReadCertificate(pair.Certificate)
			if errors.Is(err, fs.ErrNotExist) {
				return dir.Missing()
			} else if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(ca.PEM(root.Raw))
			return err
		},
	}
	cmd.Flags().BoolVar(&identity, "identity", false, "print the root of the gateway's own certificate instead")
	return cmd
}

func caServerCommand(dir *ca.Dir) *cobra.Command {
	var out, expires string
	cmd := &cobra.Command{
		Use:   "server [flags] NAME|ADDRESS...",
		Short: "Issue the gateway's own certificate",
		Args:  takes(1, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var hosts []policy.Host
			for _, arg := range args {
				host, err := policy.ParseHost(arg)
				if err != nil {
					return usageError(cmd, fmt.Errorf("%q: %w", arg, err))
				}
				hosts = append(hosts, host)
			}
			to := dir.Gateway()
			if out != "" {
				to = ca.At(out)
			}
			return issue(cmd, to, expires, func(lifetime time.Duration) error { return dir.IssueServer(to, hosts, lifetime) })
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "write `PREFIX`.pem and PREFIX.key (default DIR/gateway, where serve looks)")
	cmd.Flags().StringVar(&expires, "expires", "365d", "make the certificate valid for this `TIME`")
	return cmd
}

func caClientCommand(dir *ca.Dir) *cobra.Command {
	var out, expires string
	var texts []string
	cmd := &cobra.Command{
		Use:   "client --out PREFIX [flags] NAME",
		Short: "Issue a client's certificate",
		Args:  takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			const maxCommonName = 64
			name := args[0]
			if out == "" {
				return usageError(cmd, errors.New("--out is needed"))
			} else if name == "" || len(name) > maxCommonName || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r == '*' }) {
				return usageError(cmd, fmt.Errorf("a name has up to %d bytes, and no space or *", maxCommonName))
			}
			var uris []*url.URL
			for _, text := range texts {
				u, err := url.Parse(text)
				if err != nil || u.Scheme == "" {
					return usageError(cmd, fmt.Errorf("%q is not a URI such as spiffe://example.com/ci", text))
				}
				uris = append(uris, u)
			}
			return issue(cmd, ca.At(out), expires, func(lifetime time.Duration) error { return dir.IssueClient(ca.At(out), name, uris, lifetime) })
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "write `PREFIX`.pem and PREFIX.key")
	cmd.Flags().StringVar(&expires, "expires", "90d", "make the certificate valid for this `TIME`")
	cmd.Flags().StringArrayVar(&texts, "uri", nil, "add this `URI` to the certificate; may be repeated")
	return cmd
}

func issue(cmd *cobra.Command, to ca.Pair, expires string, write func(lifetime time.Duration) error) error {
	lifetime, ok := syntax.ParseDuration(expires)
	if !ok {
		return usageError(cmd, fmt.Errorf("--expires takes a length of time such as 12h or 90d, not %q", expires))
	}
	if err := write(lifetime); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "wrote %s and %s, valid until %s\n", to.Certificate, to.Key, time.Now().Add(lifetime).UTC().Format(time.RFC3339))
	return nil
}
