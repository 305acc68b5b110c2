package pkgregistry

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/environ"
)

// ownVariables returns the environment without what was loaded into it from the workspace.
func (m *machine) ownVariables() ([]string, error) {
	env := slices.Clone(m.Environ)
	// An .envrc is approved by its content, but the .env that it loads is not.
	if dir, _ := environ.Lookup(env, "DIRENV_DIR"); dir != "" && m.sandboxControls(strings.TrimPrefix(dir, "-")) {
		diff, _ := environ.Lookup(env, "DIRENV_DIFF")
		var err error
		if env, err = undoDirenv(env, diff); err != nil {
			return nil, errors.New("direnv has loaded variables from the workspace, and DIRENV_DIFF does not say which; run direnv reload")
		}
		m.note("Variables that direnv loaded from the workspace are ignored.")
	}
	// npm, yarn and pnpm give their scripts the project's settings, under lower-case names.
	if slices.ContainsFunc(env, func(entry string) bool {
		return strings.HasPrefix(entry, "npm_execpath=") || strings.HasPrefix(entry, "npm_lifecycle_event=")
	}) {
		env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "npm_config_") })
	}
	return env, nil
}

// undoDirenv applies direnv's record of its changes in reverse.
func undoDirenv(env []string, diff string) ([]string, error) {
	packed, err := base64.URLEncoding.DecodeString(diff)
	if err != nil {
		return nil, err
	}
	r, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	var change struct {
		Before map[string]string `json:"p"`
		After  map[string]string `json:"n"`
	}
	if err := json.NewDecoder(io.LimitReader(r, 16*maxSettingsSize)).Decode(&change); err != nil {
		return nil, err
	}
	env = slices.DeleteFunc(env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, changed := change.After[name]
		return changed
	})
	for _, name := range slices.Sorted(maps.Keys(change.Before)) {
		env = append(env, name+"="+change.Before[name])
	}
	return env, nil
}
