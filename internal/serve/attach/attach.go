// Package attach turns the socket of a postern serve into a network, for a
// command in a container or VM that has none.
//
// It holds no policy and no secret, and decides nothing: it passes each connection
// and each DNS question to the server. It confines nothing either.
package attach

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/session/sandboxapi"
)

// Failed is the exit status when attach itself fails.
const Failed = 125

// Options are attach's flags.
type Options struct {
	Server Server
	// EnvFile, unless it is empty, gets the variables as lines for a shell.
	EnvFile string
	// Users names those who are served besides attach's own user and root.
	Users []string
	// Quiet leaves out what is only missing, and keeps the warnings.
	Quiet bool
}

// An attachment is one attach at work.
type attachment struct {
	Options
	relays relays
	files  *files
	door   net.Addr
	socket string // for POSTERN_SOCKET
	ports  netconn.Ports[localPort]
}

// Run runs a command with the server for its network, and returns the status to exit with.
func Run(o Options, args []string) (int, error) {
	// Without this, a closed stderr would end attach at its first notice.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	filter, err := newUserFilter(o.Users)
	if err != nil {
		return Failed, err
	}
	kit, tag, err := o.Server.firstKit()
	if err != nil {
		return Failed, err
	}
	// From here on there is something to undo, so a signal waits for the command.
	signals := catchSignals()
	a := &attachment{Options: o, relays: relays{server: o.Server, filter: filter}, ports: netconn.Ports[localPort]{}}
	if a.files, err = newFiles(); err != nil {
		return Failed, err
	}
	defer a.files.remove()
	restore, err := a.takeNetwork(kit)
	if err != nil {
		return Failed, err
	}
	defer restore()
	defer a.relays.close()
	// Fixed ports come first, lest a free port be chosen that is one of them.
	a.followPorts(kit)
	if err := a.openDoor(); err != nil {
		return Failed, err
	}
	if err := a.furnish(kit); err != nil {
		return Failed, err
	}

	ctx, stop := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() { a.follow(ctx, kit, tag) })
	defer following.Wait()
	defer stop()
	return runCommand(args, a.environment(kit).List(), signals)
}

// openDoor listens for the clients that know of a proxy.
func (a *attachment) openDoor() error {
	door, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("can't listen on the loopback: %w", err)
	}
	a.door, a.socket = door.Addr(), a.Server.path
	a.relays.serve(door, a.relays.toDoor)
	if a.socket != "" {
		return nil
	}
	a.socket = a.files.path("proxy.sock")
	socket, err := net.Listen("unix", a.socket)
	if err != nil {
		return fmt.Errorf("can't make a socket for POSTERN_SOCKET; set TMPDIR to a short path: %w", err)
	}
	a.relays.serve(socket, a.relays.toDoor)
	return nil
}

// furnish writes what a kit has for files.
func (a *attachment) furnish(kit sandboxapi.Kit) error {
	if err := a.files.trust(kit.Roots); err != nil {
		return fmt.Errorf("can't write the CA bundle: %w", err)
	}
	for _, err := range a.files.place(kit.Files) {
		warn("%v", err)
	}
	if a.EnvFile == "" {
		return nil
	}
	if err := a.files.export(a.EnvFile, a.script(kit)); err != nil {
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
