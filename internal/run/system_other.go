//go:build !linux

package run

import "errors"

var errNoSandbox = errors.New("run needs Linux, whose kernel makes the sandbox\n" +
	"  here, put the command in a container whose only way out is: postern serve\n" +
	"  docs/reference/platforms.md has the steps")

func foreignOwner(string) uint32 { return 0 }
