package attach

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
)

// catchSignals keeps attach alive at Ctrl-C, which the console sends to the command too.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt)
	return signals
}

func runCommand(args, env []string, _ <-chan os.Signal) (int, error) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	switch err := cmd.Run(); {
	case cmd.ProcessState != nil:
		return cmd.ProcessState.ExitCode(), nil
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return 127, err
	default:
		return 126, err
	}
}
