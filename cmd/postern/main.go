// Command postern runs a program in a sandbox whose only way out is a
// filtering proxy that adds credentials.
package main

import (
	"os"

	"github.com/postern/postern/internal/cli"
	_ "github.com/postern/postern/internal/run/earlystart"  // starts a run's sandbox before main
	_ "github.com/postern/postern/internal/run/shim"        // wraps git and rm inside a sandbox
	_ "github.com/postern/postern/internal/run/shim/tracer" // traces that git
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
