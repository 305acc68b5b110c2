package pkgregistry

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
)

// cacheVersion goes up when an answer's keys or their meaning change.
const cacheVersion = 1

// remember returns what ask does, from the cache if nothing that q depends on has changed.
func (m *machine) remember(q question, ask func() (answer, error)) (answer, error) {
	state, err := m.stateOf(q)
	if err != nil {
		return nil, err
	}
	// One file for each installation, so that projects on different versions don't evict each other.
	id := sha256.Sum256([]byte(q.program))
	path := filepath.Join(m.StateDir, "presets", fmt.Sprintf("%s-%x", filepath.Base(q.program), id[:6]))
	if m.inReach(path) {
		return ask()
	}
	// One sum over the state and the body shows both change and damage.
	header := func(body []byte) []byte {
		return fmt.Appendf(nil, "v%d %x", cacheVersion, sha256.Sum256(append(state, body...)))
	}
	var a answer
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

// stateOf describes all that the answer to q depends on.
func (m *machine) stateOf(q question) ([]byte, error) {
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
