//go:build !unix

package browser

import (
	"errors"
	"os/exec"
)

func startApart(*exec.Cmd) error {
	return errors.New("postern can't drive a browser on this system; import cookies with --from")
}

func killAll(cmd *exec.Cmd) { _ = cmd.Process.Kill() }
