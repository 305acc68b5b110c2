package pkgregistry

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
)

// askTimeout leaves room for conda on a cold disk.
const askTimeout = 30 * time.Second

// A query is one run of a tool to learn its settings.
type query struct {
	program string
	env     []string // the answer depends on these, which hold no secret
	files   []string // and on these, which may be missing
}

// toolSettings is the result of a query. It is cached on disk, so it must hold no secret.
type toolSettings map[string]string

// managerPlaces are the variables that tell a version manager's shim where its programs are.
var managerPlaces = []string{
	"XDG_CONFIG_HOME", "XDG_DATA_HOME", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "VOLTA_HOME",
	"NODENV_ROOT", "GOENV_ROOT", "PYENV_ROOT",
}

// noDownloads stops a version manager's shim from downloading the real tool.
var noDownloads = []string{"COREPACK_ENABLE_NETWORK=0", "MISE_OFFLINE=1", "MISE_AUTO_INSTALL=0"}

// run runs a tool and returns its output. The tool runs in /, where it finds no project's settings, and gets
// no variable such as NODE_OPTIONS that could make it load a project's code.
func (m *machine) run(q query, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	path := slices.DeleteFunc(slices.Clone(m.path), m.mayBePlanted)
	cmd := exec.CommandContext(ctx, q.program, args...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.Env = slices.Concat([]string{"HOME=" + m.Home, "PATH=" + strings.Join(path, string(filepath.ListSeparator))}, noDownloads, q.env)
	if runtime.GOOS == "windows" {
		// Anybody may add to a drive's root, and cmd.exe looks for programs in the current directory.
		cmd.Dir = m.variable("SystemRoot")
		cmd.Env = append(cmd.Env, m.ownPathVariables("USERPROFILE", "APPDATA", "LOCALAPPDATA", "ProgramData", "ComSpec", "TEMP")...)
	}
	for _, name := range managerPlaces {
		if dir := m.variable(name); filepath.IsAbs(dir) && !m.mayBePlanted(dir) {
			cmd.Env = append(cmd.Env, name+"="+dir)
		}
	}
	// With no terminal it can't wait at a prompt, and a shim's children end with it.
	platform.DetachTree(cmd)
	out, err := cmd.Output()
	line := m.show(q.program) + " " + strings.Join(args, " ")
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return out, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("`%s` took longer than %v", line, askTimeout)
	}
	// Its stderr could quote a password.
	return nil, fmt.Errorf("`%s` failed (%w); run it in / to see why", line, err)
}

// unreadable is the error for output that can't be parsed. It quotes none of it, as it may hold a secret.
func (m *machine) unreadable(q query) error {
	return fmt.Errorf("%s did not report its settings in a form that postern knows", m.show(q.program))
}

// cacheVersion must be raised when the keys of toolSettings or their meaning change.
const cacheVersion = 1

// cached returns the result of ask, from the cache if nothing that q depends on has changed.
func (m *machine) cached(q query, ask func() (toolSettings, error)) (toolSettings, error) {
	state, err := m.stateOf(q)
	if err != nil {
		return nil, err
	}
	// One file for each installation, so that projects on different versions don't evict each other.
	id := sha256.Sum256([]byte(q.program))
	path := filepath.Join(m.StateDir, "presets", fmt.Sprintf("%s-%x", filepath.Base(q.program), id[:6]))
	if m.sandboxControls(path) {
		return ask()
	}
	// One sum over the state and the body shows both change and damage.
	header := func(body []byte) []byte {
		return fmt.Appendf(nil, "v%d %x", cacheVersion, sha256.Sum256(append(state, body...)))
	}
	var a toolSettings
	stored, _ := textfile.Read(path, maxSettingsSize)
	if first, body, _ := bytes.Cut(stored, []byte("\n")); bytes.Equal(first, header(body)) && json.Unmarshal(body, &a) == nil {
		return a, nil
	}
	if a, err = ask(); err != nil {
		return nil, err
	}
	body, err := json.Marshal(a)
	if err != nil {
		return nil, err
	}
	// A cache that can't be written only makes the next start slow.
	_ = atomicfile.Write(path, fmt.Appendf(header(body), "\n%s", body), 0o600)
	return a, nil
}

// stateOf describes everything that the result of q depends on.
func (m *machine) stateOf(q query) ([]byte, error) {
	state := fmt.Appendf(nil, "%q %q\n", m.Home, q.env)
	for i, path := range append([]string{q.program}, q.files...) {
		s, err := platform.StampOf(path)
		if err != nil {
			continue
		}
		if i > 0 { // the program has been checked
			if err := m.checkOwn(path); err != nil {
				return nil, err
			}
		}
		state = fmt.Appendf(state, "%q %d %d %d %d\n", path, s.Inode, s.Size, s.Modified, s.Changed)
	}
	return state, nil
}
