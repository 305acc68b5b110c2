package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/serve"
	"github.com/postern/postern/internal/util/syntax"
)

// serveFlags are serve's options, and the text of the flags that parse turns into options.
type serveFlags struct {
	serve.Options
	mode, drain string
	answers     []string
}

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve --socket PATH | --listen ADDR [flags]",
		Short: "Run only the proxy, for containers, VMs or other machines",
		Long: `Serve the proxy for clients that something else confines.

On a Unix socket, the certificate that clients of inspected hosts must trust is
written to PATH.ca.pem. A port always has TLS, and serves only those whom a client
block of the policy identifies; see postern ca. Sockets from systemd need no flag.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.parse(); err != nil {
				return usageError(cmd, err)
			}
			f.Logger = diagnostics()
			err := serve.Serve(f.Options)
			if errors.Is(err, serve.ErrNoListener) {
				return usageError(cmd, err)
			}
			return err
		},
	}
	addSessionFlags(cmd, &f.Options.Options)
	flags := cmd.Flags()
	flags.StringVar(&f.Socket, "socket", "", "listen at `PATH`")
	flags.StringVar(&f.mode, "socket-mode", "0600", "give the socket this `MODE`; a wider one needs client blocks")
	flags.StringVar(&f.Listen, "listen", "", "listen with TLS at `ADDR`, as in :8443")
	flags.StringVar((*string)(&f.CA), "ca", "", "use the CA in `DIR` (default, with a port: ~/.local/state/postern/ca)")
	flags.StringVar(&f.Certificate.Certificate, "tls-cert", "", "the gateway's own certificate is in `FILE` (default DIR/gateway.pem)")
	flags.StringVar(&f.Certificate.Key, "tls-key", "", "its key is in `FILE`")
	flags.StringVar(&f.Health, "health", "", "serve /healthz, /readyz and /metrics at `ADDR`, to anyone")
	flags.StringVar(&f.DNS, "dns", "", "answer DNS for the gateway's own names at `ADDR`")
	flags.StringArrayVar(&f.answers, "dns-answer", nil, "with this `IP` (default: that of --listen)")
	flags.StringVar(&f.drain, "drain", "25s", "after SIGTERM, give clients' work this `TIME` to finish")
	return cmd
}

func (f *serveFlags) parse() error {
	mode, err := strconv.ParseUint(f.mode, 8, 9)
	if f.SocketMode = fs.FileMode(mode); err != nil {
		return fmt.Errorf("--socket-mode takes octal permissions such as 0660, not %q", f.mode)
	}
	var ok bool
	if f.Drain, ok = syntax.ParseDuration(f.drain); !ok && f.drain != "0" && f.drain != "0s" {
		return fmt.Errorf("--drain takes a length of time such as 25s, or 0, not %q", f.drain)
	}
	if (f.Certificate.Certificate == "") != (f.Certificate.Key == "") {
		return errors.New("--tls-cert and --tls-key go together")
	}
	for _, text := range f.answers {
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return fmt.Errorf("--dns-answer takes an IP address, not %q", text)
		}
		f.DNSAnswers = append(f.DNSAnswers, addr.Unmap())
	}
	return nil
}
