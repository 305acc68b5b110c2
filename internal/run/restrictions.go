package run

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/format/restriction"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
)

// copiedRestrictions records what the last run copied, so that a restriction
// that the user has since lifted can be told from one that was set inside.
const copiedRestrictions = ".postern/restrictions.json"

// copyRestrictions makes what the user has forbidden their tools hold inside too.
// It stops the run if it can't, since the tool would then do more than outside.
func (s *session) copyRestrictions(home *privateHome, f *furnishing) error {
	f.env = restriction.Variables(os.Environ())
	for name, value := range f.env {
		f.env[name] = s.mask(value)
	}
	now := restriction.Find(s.project.Home, os.Environ())
	for _, settings := range now {
		for i := range settings {
			settings[i].Text = s.mask(settings[i].Text)
		}
	}
	// Without a readable record, an old restriction merely stays.
	record, _ := home.read(copiedRestrictions)
	earlier := restriction.Files{}
	_ = json.Unmarshal(record, &earlier)
	all := maps.Clone(now)
	maps.Copy(all, earlier)
	for name := range all {
		if err := restrict(home, name, earlier[name], now[name]); err != nil && now[name] != nil {
			return fmt.Errorf("can't copy your restrictions to %q: %s; remove what is in its way", filepath.Join(home.store, name), textfile.Printable(err.Error()))
		}
	}
	if latest, _ := json.Marshal(now); home.store != "" && len(all) > 0 && !bytes.Equal(latest, record) {
		_ = home.write(copiedRestrictions, latest)
	}
	return nil
}

// restrict updates one file in the private home, unless the user's own appears in its place.
func restrict(home *privateHome, name string, earlier, now []restriction.Setting) error {
	if fspath.WithinAny(filepath.Join(home.dir, name), home.granted) {
		return nil
	}
	before, _ := home.read(name) // what can't be read is replaced
	text := string(before)
	if before == nil {
		text = map[string]string{codexConfig: codexSettings, geminiConfig: geminiSettings}[name]
	}
	after, known := restriction.Merge(name, text, earlier, now)
	if !known || after == string(before) {
		return nil
	}
	return home.write(name, []byte(after))
}
