package run

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/sandbox"
)

const (
	miseConfig        = sandbox.OwnDir + "/mise/config.toml"
	maxMiseConfigSize = 1 << 20
)

// addMise gives mise's shims the user's choice of versions, without the rest
// of the file, whose [env] is a common place for tokens.
func (t *toolchains) addMise() {
	t.addToolVersions()
	// mise asks for trust because a project's file runs code. Inside, that is confined.
	t.env["MISE_TRUSTED_CONFIG_PATHS"] = t.project.Root
	dir := cmp.Or(os.Getenv("MISE_CONFIG_DIR"), filepath.Join(filepath.Dir(t.project.ConfigDir), "mise"))
	path := t.project.Abs(cmp.Or(os.Getenv("MISE_GLOBAL_CONFIG_FILE"), filepath.Join(dir, "config.toml")))
	if inReach(path, t.writable) {
		return
	}
	if text, err := textfile.Read(path, maxMiseConfigSize); err == nil {
		t.files[miseConfig], t.env["MISE_SYSTEM_CONFIG_FILE"] = miseTools(string(text)), miseConfig
	}
}

// miseTools keeps the lines of [tools] that give a tool only its versions. The
// options of a tool may be URLs and variables.
func miseTools(config string) []byte {
	const word = `(?:"[^"{=]*"|'[^'{=]*')`
	const versions = `(` + word + `|\[(?:\s*` + word + `\s*,?)*\s*\])`
	toolLine := regexp.MustCompile(`^([\w-]+|` + word + `)(?:\.version)?\s*=\s*(?:` + versions + `$|\{(?:[^{]*,)?\s*version\s*=\s*` + versions + `)`)
	tools, table, depth := []byte("[tools]\n"), "", 0
	for line := range strings.Lines(config) {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
			table, depth = strings.Trim(line, "[] "), 0
		}
		if m := toolLine.FindStringSubmatch(line); m != nil && table == "tools" && depth == 0 && !strings.Contains(m[1]+m[2]+m[3], "://") {
			tools = fmt.Appendf(tools, "%s = %s\n", m[1], m[2]+m[3])
		}
		depth += strings.Count(line, "{") - strings.Count(line, "}")
	}
	return tools
}
