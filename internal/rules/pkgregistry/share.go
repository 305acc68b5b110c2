package pkgregistry

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/textfile"
)

// sharedDir marks where share must put the file's own directory in its text.
const sharedDir = "\x00"

// CopiesDir returns the directory of the settings that presets let a sandbox read.
func CopiesDir(stateDir string) string { return stateDir + "-shared" }

// share writes settings files for the sandbox to read, where variables can't carry the settings, and returns
// their directory. That is beside the state directory, which is hidden from the sandbox. It is named by a
// hash of its content, so that a change does not affect running sandboxes.
func (m *machine) share(d *presetText, tool string, files map[string]string) (string, error) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", files))
	dir := filepath.Join(CopiesDir(m.StateDir), fmt.Sprintf("%s-%x", tool, sum[:8]))
	if m.sandboxControls(dir) {
		return "", fmt.Errorf("the sandbox can't be let write to %s: it holds the settings for %s", m.show(filepath.Dir(dir)), tool)
	}
	for name, text := range files {
		path, text := filepath.Join(dir, name), strings.ReplaceAll(text, sharedDir, dir)
		if stored, err := textfile.Read(path, 2*maxSettingsSize); err == nil && string(stored) == text {
			continue
		}
		if err := atomicfile.Write(path, []byte(text), 0o600); err != nil {
			return "", fmt.Errorf("can't write the settings that %s gets inside: %w", tool, err)
		}
	}
	d.read = append(d.read, dir)
	return dir, nil
}
