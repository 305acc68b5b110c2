package secret

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"time"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/secret/keyring"
	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// maxSettingsSize is the size of the largest file in which a key finds the secret. A kubeconfig with a dozen clusters
// is larger than MaxSize.
const maxSettingsSize = 4 << 20

func (s *Source) read() ([]byte, error) {
	switch {
	case s.Env != "":
		value, ok := environ.Lookup(s.Environ, s.Env)
		if !ok {
			return nil, fmt.Errorf("%s was not set when postern started", s.Env)
		}
		return []byte(value), nil
	case s.File != "":
		// A sandbox could have replaced the file with a link to another project's.
		if route, err := fspath.Resolve(s.File); s.InWorkspace && (err != nil || route.Links != nil) {
			return nil, fmt.Errorf("%s is reached through a symbolic link in the workspace; name the file itself", s)
		}
		limit := int64(MaxSize)
		if s.Key != "" {
			limit = maxSettingsSize
		}
		raw, err := textfile.Read(s.File, limit)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			return nil, fmt.Errorf("%s: %w", s, pathErr.Err)
		}
		return raw, err
	case s.Store != "":
		return s.readStore()
	case s.KeyringService != "":
		return s.readKeyring()
	case s.VaultPath != "":
		return s.readVault()
	}
	return s.run()
}

// Missing reports whether a source is certain to give no secret, as far as that can be told without reading one. fix is
// advice for the user, and is empty if the remedy is obvious.
func Missing(s policy.SecretSource, env []string) (missing bool, fix string) {
	switch {
	case s.Env != "":
		value, _ := environ.Lookup(env, s.Env)
		return value == "", ""
	case s.File != "":
		_, err := os.Stat(s.File)
		return err != nil, ""
	case s.Store != "":
		return missingFromStore(s.Store, env)
	case s.VaultPath != "":
		_, found := vaultToken(env)
		return !found, vaultLoginAdvice
	}
	return false, ""
}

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

func setAdvice(name string) string {
	return "run `postern secret set " + explain.ShellQuote(name) + "` outside the sandbox"
}

// readStore keeps the store open between calls, so that the keyring is asked for the store's key only once.
func (s *Source) readStore() (data []byte, err error) {
	if s.store == nil {
		if s.store, err = store.Open(s.Environ); err != nil {
			return nil, err
		}
	}
	if data, err = s.store.Get(store.Secret, s.Store); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not set; %s", s, setAdvice(s.Store))
	}
	return data, err
}

func missingFromStore(name string, env []string) (missing bool, fix string) {
	kept, err := store.Open(env)
	if err != nil {
		return true, err.Error()
	}
	has, err := kept.Has(store.Secret, name)
	if err != nil {
		return true, err.Error()
	}
	return !has, setAdvice(name)
}

func (s *Source) readKeyring() ([]byte, error) {
	data, err := keyring.Default.Get(s.Environ, s.KeyringService, s.KeyringAccount)
	if errors.Is(err, keyring.ErrNoItem) {
		service := explain.ShellQuote(s.KeyringService)
		return nil, fmt.Errorf("%s is not set; run `secret-tool store --label %s service %s username %s` outside the sandbox",
			s, service, service, explain.ShellQuote(s.KeyringAccount))
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	return data, nil
}
