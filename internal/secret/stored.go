package secret

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/secret/keyring"
	"github.com/postern/postern/internal/secret/store"
)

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
