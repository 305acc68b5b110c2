// Package attach implements postern attach. It gives a network to a command in a container
// or VM that has none, by relaying to the socket of a postern serve outside.
//
// It holds no policy and no secret, and makes no decisions: it passes each connection and
// each DNS query to the server. It does not confine the command either.
package attach

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/session/sandboxapi"
)

// Options are attach's flags.
type Options struct {
	Server Server
	// EnvFile, if not empty, is a shell script that attach writes to set the same variables.
	EnvFile string
	// Users lists who may use the proxy besides attach's own user and root.
	Users []string
	// Quiet suppresses notices, but not warnings.
	Quiet bool
}

// An attachment is the state of a running attach.
type attachment struct {
	Options
	relays relays
	files  *files
	proxy  net.Addr
	socket string // for POSTERN_SOCKET
	ports  netconn.Ports[localPort]
}

// Run runs a command whose traffic goes to the server, and returns the status to exit with.
func Run(o Options, args []string) (int, error) {
	// Without this, a closed stderr would end attach at its first notice.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	filter, err := newUserFilter(o.Users)
	if err != nil {
		return session.Failed, err
	}
	setup, tag, err := o.Server.firstSetup()
	if err != nil {
		return session.Failed, err
	}
	// From here on there is something to clean up, so signals are caught and kept for the command.
	signals := catchSignals()
	a := &attachment{Options: o, relays: relays{server: o.Server, filter: filter}, ports: netconn.Ports[localPort]{}}
	a.relays.closing, a.relays.stop = context.WithCancel(context.Background())
	if a.files, err = newFiles(); err != nil {
		return session.Failed, err
	}
	defer a.files.remove()
	restore, err := a.setUpNetwork(setup)
	if err != nil {
		return session.Failed, err
	}
	defer restore()
	defer a.relays.close()
	// The fixed ports come first, so that the kernel can't pick one of them as a free port.
	a.updatePorts(setup)
	if err := a.listenForProxyClients(); err != nil {
		return session.Failed, err
	}
	if err := a.writeFiles(setup); err != nil {
		return session.Failed, err
	}

	ctx, stop := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() { a.follow(ctx, setup, tag) })
	defer following.Wait()
	defer stop()
	return runCommand(args, a.environment(setup).List(), signals)
}

// listenForProxyClients opens the port for HTTP_PROXY and, if the server is not at a
// Unix socket itself, one for POSTERN_SOCKET.
func (a *attachment) listenForProxyClients() error {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("can't listen on the loopback: %w", err)
	}
	a.proxy, a.socket = l.Addr(), a.Server.path
	a.relays.serve(l, a.relays.toProxy)
	if a.socket != "" {
		return nil
	}
	a.socket = a.files.path("proxy.sock")
	socket, err := net.Listen("unix", a.socket)
	if err != nil {
		return fmt.Errorf("can't make a socket for POSTERN_SOCKET; set TMPDIR to a short path: %w", err)
	}
	a.relays.serve(socket, a.relays.toProxy)
	return nil
}

// writeFiles writes the CA bundle, the credentials' placeholder files and the --env-file.
func (a *attachment) writeFiles(setup sandboxapi.Setup) error {
	if err := a.files.trust(setup.Roots); err != nil {
		return fmt.Errorf("can't write the CA bundle: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(setup.Files)) {
		if err := a.files.link(name, setup.Files[name]); err != nil {
			warn("~/%s has no placeholder: %v", name, err)
		}
	}
	if a.EnvFile == "" {
		return nil
	}
	if err := a.files.export(a.EnvFile, a.script(setup)); err != nil {
		return fmt.Errorf("can't write --env-file: %w", err)
	}
	return nil
}

func (a *attachment) note(format string, args ...any) {
	if !a.Quiet {
		warn(format, args...)
	}
}

func warn(format string, args ...any) { fmt.Fprintf(os.Stderr, "postern: "+format+"\n", args...) }
