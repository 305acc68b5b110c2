// Some appliances and databases make certificates with a negative serial number, which OpenSSL accepts.
//go:debug x509negativeserial=1

// Command postern runs a program in a sandbox whose only way out is a
// filtering proxy that adds credentials.
package main

import (
	"os"
	"runtime"

	"github.com/postern/postern/internal/cli"
	_ "github.com/postern/postern/internal/run/earlystart"  // starts a run's sandbox before main
	_ "github.com/postern/postern/internal/run/shim"        // wraps git and rm inside a sandbox
	_ "github.com/postern/postern/internal/run/shim/tracer" // traces that git
)

// The kernel gives a signal to the main thread, even if that is waiting for a network mount and
// can't handle it. So the main thread is kept idle.
func init() { runtime.LockOSThread() }

func main() {
	go func() { os.Exit(cli.Main(os.Args[1:])) }()
	select {}
}
