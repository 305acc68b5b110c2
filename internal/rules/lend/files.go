package lend

import (
	"context"
	"fmt"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// checkNotPlanted refuses a file of settings or secrets that a sandbox could have written.
func (q *ForgeRequest) checkNotPlanted(path string) error {
	if q.Planted(path) {
		return fmt.Errorf("%s can't be used, because a sandbox can write to it; keep it outside every workspace", textfile.Printable(fspath.Abbreviate(path, q.Home)))
	}
	return nil
}

// readSecretFile returns the secret in a file, and the source as HCL.
func (q *ForgeRequest) readSecretFile(ctx context.Context, s policy.SecretSource) (text, call string, _ error) {
	if err := q.checkNotPlanted(s.File); err != nil {
		return "", "", err
	}
	value, err := q.Source(&s, true).Get(ctx)
	if err != nil {
		return "", "", err
	}
	return value.Reveal(), q.fileCall(s), nil
}

// fileCall returns a file's source as HCL.
func (q *ForgeRequest) fileCall(s policy.SecretSource) string {
	args := draft.Quote(fspath.Abbreviate(s.File, q.Home))
	if s.Key != "" {
		args += ", " + draft.Quote(s.Key)
	}
	return "file(" + args + ")"
}
