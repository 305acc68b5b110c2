package secret

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/platform"
)

// commandTimeout is long because a password manager may wait for the user's fingerprint.
const commandTimeout = time.Minute

func (s *Source) run() ([]byte, error) {
	program, ok := environ.LookPath(s.Environ, s.Command[0])
	if !ok {
		return nil, fmt.Errorf("%s was not found", s)
	}
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	var out cappedBuffer
	cmd := exec.CommandContext(ctx, program, s.Command[1:]...)
	// The command's stderr is discarded, because it could contain the secret.
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.WaitDelay = s.Environ, s.Dir, &out, time.Second
	err := platform.RunTied(cmd)
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay): // the command may leave a daemon running with its stdout open
		return out.buf.Bytes(), nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s took longer than %v", s, commandTimeout)
	}
	return nil, fmt.Errorf("%s failed (%w); run it outside the sandbox to see why", s, err)
}

type cappedBuffer struct{ buf bytes.Buffer }

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if b.buf.Len()+len(p) > MaxSize {
		return 0, errors.New("too much output")
	}
	return b.buf.Write(p)
}
